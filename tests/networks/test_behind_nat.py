"""Three network namespaces: a caller and a server, each behind NAT, and the router between them."""

import asyncio
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from plugged_in import with_fakes
from programs import TURN_SECRET, coturn, free_port, needs, needs_namespaces, started, until
from servers import COMMAND, an_offer, fake_server, in_real_time, real_server

from voice_server.audio.files import write_wav
from voice_server.testing import tones

ROUTER, PUBLIC, PRIVATE = "198.18.0.1", "198.18.0.2", "10.9.0.2"
RULES = f"""
table ip router {{
  chain arriving {{
    type nat hook prerouting priority -100
    ip daddr {PUBLIC} tcp dport 8000 dnat to {PRIVATE}
    ip daddr {PUBLIC} udp dport 40000-40009 dnat to {PRIVATE}
  }}
  chain passing {{
    type filter hook forward priority 0; policy drop
    ct status dnat accept
  }}
  chain leaving {{
    type nat hook postrouting priority 100
    ip saddr 192.168.9.2 snat to {ROUTER} random
  }}
}}
"""


@pytest.fixture(scope="module")
def hosts():
    """For each, the words that run a command on it."""
    needs_namespaces()
    needs("nft")
    with ExitStack() as stack:
        pids = {}
        for name in ("caller", "router", "server"):
            pid = pids[name] = stack.enter_context(started("unshare", "--net", "sleep", "infinity")).pid
            until(lambda pid=pid: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        within = {name: ["nsenter", f"--target={pid}", "--net"] for name, pid in pids.items()}

        def run(name, *lines):
            subprocess.run([*within[name], "sh", "-ec", "\n".join(lines)], check=True)

        run("router", "ip link set lo up", *(f"ip addr add {each} dev lo" for each in (ROUTER, PUBLIC)))
        for name, network in (("caller", "192.168.9"), ("server", "10.9.0")):
            run(
                "router",
                f"ip link add name {name} type veth peer name wire netns {pids[name]}",
                f"ip addr add {network}.1/24 dev {name}; ip link set {name} up",
            )
            run(
                name,
                f"ip link set lo up; ip addr add {network}.2/24 dev wire; ip link set wire up",
                f"ip route add default via {network}.1",
            )
        run("router", "echo 1 > /proc/sys/net/ipv4/ip_forward", f"echo '{RULES}' | nft -f -")
        yield SimpleNamespace(**within)


def call_from_outside(hosts, folder, *flags, **settings):
    (agent := folder / "agent.py").write_text("from voice_server import Agent\nagent = Agent('Be brief.')")
    write_wav(speech := folder / "speech.wav", tones.speak("how are you?", 24000), 24000)
    environment = with_fakes(folder, api_key="key-of-the-nat-tests", host="0.0.0.0", **settings)
    del environment["VOICE_SERVER_MEDIA_ADDRESS"]
    with real_server(agent, "--port=8000", within=hosts.server, env=environment):
        command = [*hosts.caller, *COMMAND, "call", speech, f"--url=http://{PUBLIC}:8000", *flags]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=80)


def test_a_call_gets_through_both_nats_with_a_port_range_and_a_public_address(hosts, tmp_path):
    done = call_from_outside(hosts, tmp_path, media_ports="40000-40009", public_address=PUBLIC)
    assert "Very well." in done.stdout and "Gap at the caller's ear" in done.stdout, done.stderr


def test_with_no_udp_port_open_a_call_goes_through_coturn(hosts, tmp_path):
    with coturn(tmp_path, ROUTER, 3478, within=hosts.router) as log:
        relay = {"turn_url": f"turn:{ROUTER}:3478", "turn_secret": TURN_SECRET, "media_ports": "50000-50009"}
        done = call_from_outside(hosts, tmp_path, "--relay", **relay)
    assert "Very well." in done.stdout and "Gap at the caller's ear" in done.stdout, done.stderr
    assert "CHANNEL_BIND processed, success" in log.read_text()


@in_real_time
async def test_the_range_the_public_address_and_turn_show_in_the_answer_until_the_ports_run_out(tmp_path):
    port, turn, sdp = free_port(), free_port(), {"Content-Type": "application/sdp"}
    relay = {"turn_url": f"turn:127.0.0.1:{turn}", "turn_secret": TURN_SECRET}
    with coturn(tmp_path, "127.0.0.1", turn):
        async with fake_server(media_ports=str(port), public_address="127.0.0.9", **relay) as http:
            answer = await http.post("/calls", content=await an_offer(), headers=sdp)
            found = {kind: place for place, kind in re.findall(r"udp \d+ (\S+ \d+) typ (\w+)", answer.text)}
            assert found.pop("relay") and found == {"host": f"127.0.0.1 {port}", "srflx": f"127.0.0.9 {port}"}
            refused = await http.post("/calls", content=await an_offer(), headers=sdp)
            assert (refused.status_code, "media_ports" in refused.text) == (503, True)
            await http.delete(answer.headers["location"])
            while (await http.post("/calls", content=await an_offer(), headers=sdp)).status_code != 201:
                await asyncio.sleep(0.1)
