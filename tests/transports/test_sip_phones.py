"""The real command and models, with real SIP programs."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
import pytest
from phones import baresip, kamailio, program, wait_for
from servers import COMMAND, journal_in, of_type, real_server
from speech import spoken, transcribed, words

from benchmarks.transports.callers import free_udp_port

pytestmark = pytest.mark.alone
AGENT = """
from voice_server import Agent

async def on_turn(text, ctx):
    if text == "1123#":
        await ctx.call.transfer({desk!r}, "Putting you through.")
    elif "france" in text.lower():  # whether the small model takes this question up varies with the CPU
        return "The capital of France is Paris."

agent = Agent("Answer in one short sentence.", on_turn=on_turn, greeting={greeting!r}, idle_timeout={idle})
"""
PASSWORD = "a made-up password"


@contextmanager
def serving(folder, *flags, desk=None, greeting=None, idle=None, **options):
    (agent := folder / "agent.py").write_text(AGENT.format(desk=desk, greeting=greeting, idle=idle))
    with (
        real_server(agent, f"--sip-port={(port := free_udp_port())}", *flags, **options) as (process, url),
        httpx2.Client(base_url=url, trust_env=False) as http,
    ):
        yield process, http, port


def journal(http):
    calls = wait_for(lambda: http.get("/calls").json())
    return journal_in(http.get(f"/calls/{calls[0]['id']}/events"))


def question():
    return np.pad(spoken("Which city is the capital of France?", 8000), (8000, 0))


def test_baresip_asks_a_question_holds_presses_keys_and_is_transferred_to_another(tmp_path):
    with baresip(tmp_path / "desk", "<sip:desk@127.0.0.1>;regint=0") as desk:
        address = f"sip:desk@127.0.0.1:{desk.port}"
        flags = ["--sip-peers=127.0.0.1", f"--allowed-destinations={address}"]
        with (
            serving(tmp_path, *flags, desk=address) as (_, http, port),
            baresip(tmp_path / "caller", "<sip:5550100@127.0.0.1>;regint=0", question()) as caller,
        ):
            caller.do("dial", f"sip:200@127.0.0.1:{port}")
            wait_for(lambda: of_type(journal(http), "reply_ended"))
            for command, away in [("hold", ["hold"]), ("resume", [])]:
                caller.do(command)
                wait_for(lambda away=away: of_type(journal(http), "line")[-1]["away"] == away)
            caller.do("sndcode", "1123#")
            desk.expect("CALL_ESTABLISHED")
            events = wait_for(lambda: (events := journal(http))[-1]["type"] == "call_ended" and events)
    assert events[-1]["reason"] == "The agent transferred the call."
    assert (events[0]["from_number"], events[0]["to_number"]) == ("5550100", "200")
    assert "paris" in words(transcribed(caller.heard()))


def test_it_registers_with_kamailio_and_calls_go_through_it_both_ways(tmp_path):
    environment = os.environ | {"VOICE_SERVER_SIP_PASSWORD": PASSWORD}
    with kamailio(tmp_path, PASSWORD) as proxy, (log := tmp_path / "log").open("w") as errors:
        flags = [f"--sip-account=agent@127.0.0.1:{proxy}", "--allowed-destinations=1??"]
        options = {"greeting": "Good morning, this is the bicycle shop.", "idle": 1}
        account = f'<sip:101@127.0.0.1:{proxy}>;auth_pass="{PASSWORD}";regint=60'
        with (
            serving(tmp_path, *flags, env=environment, stderr=errors, **options) as (_, http, _),
            baresip(tmp_path / "phone", account) as phone,
        ):
            wait_for(lambda: "Registered as" in log.read_text())
            dial = [*COMMAND, "dial", f"--url={http.base_url}"]
            ends = [
                subprocess.run([*dial, to], capture_output=True, text=True) for to in ("911", "102", "1-01")
            ]
            phone.expect("CALL_CLOSED")
            phone.do("dial", "agent")
            wait_for(lambda: not journal(http)[0]["outbound"] and of_type(journal(http), "words_heard"))
            phone.do("hangup")
            wait_for(lambda: journal(http)[-1].get("reason") == "The caller hung up.")
    assert [end.returncode for end in ends] == [1, 1, 0]
    assert "allowed_destinations" in ends[0].stderr and "404 Not Found" in ends[1].stderr
    assert "Agent:  Good morning" in ends[2].stdout and "the agent hung up" in ends[2].stdout
    assert "bicycle shop" in words(transcribed(phone.heard())) and PASSWORD not in log.read_text()


def test_a_hundred_sipp_calls_end_cleanly_and_leave_nothing_behind(tmp_path):
    sipp = program("sipp")
    with serving(tmp_path, "--sip-peers=127.0.0.1", "--max-calls=20", greeting="Hello.") as (
        process,
        http,
        port,
    ):

        def place(count):
            command = [sipp, "-sn", "uac", "-i", "127.0.0.1", "-p", str(free_udp_port()), "-nostdin"]
            command += ["-m", str(count), "-l", "6", "-r", "20", "-d", "200", f"127.0.0.1:{port}"]
            subprocess.run(command, check=True, cwd=tmp_path, stdout=subprocess.DEVNULL, timeout=120)
            wait_for(lambda: not any(call["live"] for call in http.get("/calls?limit=200").json()))

        def udp_sockets():
            own = {
                path.readlink().name for path in Path(f"/proc/{process.pid}/fd").iterdir() if path.exists()
            }
            rows = Path(f"/proc/{process.pid}/net/udp").read_text().splitlines()[1:]
            return sum(f"socket:[{row.split()[9]}]" in own for row in rows)

        place(100)
        calls = http.get("/calls?limit=200").json()
        endings = {journal_in(http.get(f"/calls/{call['id']}/events"))[-1]["reason"] for call in calls}
        assert (len(calls), endings, udp_sockets()) == (100, {"The caller hung up."}, 1)
