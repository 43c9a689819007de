"""Real SIP programs on loopback: baresip, Kamailio and SIPp."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.transports.callers import free_udp_port
from voice_server.audio.files import read_audio, write_wav

BARESIP = """
sip_listen 127.0.0.1:{sip}
net_interface 127.0.0.1
dns_server 127.0.0.1:53
audio_source aufile,{folder}/microphone.wav
audio_player aubridge,nowhere
audio_alert aubridge,nowhere
module_path {modules}
module g711.so
module aufile.so
module aubridge.so
module sndfile.so
snd_path {folder}
module_app account.so
module_app menu.so
module_app ctrl_tcp.so
ctrl_tcp_listen 127.0.0.1:{control}
"""
KAMAILIO = """
#!KAMAILIO
listen=udp:127.0.0.1:{port}
children=1
disable_tcp=yes
dns=no
rev_dns=no
auto_aliases=no
{modules}
request_route {{
    if (has_totag()) {{
        if (loose_route() || t_check_trans()) t_relay();
        exit;
    }}
    if (method == "REGISTER" || $fU == "agent") {{
        if (!pv_auth_check("$fd", "{password}", "0", "0")) {{
            auth_challenge("$fd", "1");
            exit;
        }}
        consume_credentials();
    }}
    if (method == "REGISTER") {{
        save("location");
        exit;
    }}
    record_route();
    if (lookup("location")) t_relay();
    else sl_send_reply("404", "Not Found");
}}
"""
KAMAILIO_MODULES = ("tm", "sl", "rr", "pv", "usrloc", "registrar", "siputils", "auth")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"{name} is not on PATH")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return result


@contextmanager
def running(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(3)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Baresip:
    def __init__(self, folder, port, control):
        self.port, self._folder, self._control, self._told = port, folder, control, b""

    def do(self, command, params=""):
        text = json.dumps({"command": command, "params": params})
        self._control.sendall(f"{len(text)}:{text},".encode())

    def expect(self, event):
        while f'"{event}"'.encode() not in self._told:
            self._told += (more := self._control.recv(9000))
            assert more, "baresip has ended."

    def heard(self):
        """Once it has ended."""
        return np.concatenate(
            [read_audio(path, 16000) for path in sorted(self._folder.glob("*-dec.wav"))[:1]]
        )


def port_for_baresip():
    """It does not start unless it can also have this port for TCP, and the next one for TLS."""
    while True:
        with suppress(OSError), socket.socket() as tcp, socket.socket() as tls:
            tcp.bind(("127.0.0.1", port := free_udp_port()))
            tls.bind(("127.0.0.1", port + 1))
            return port


@contextmanager
def baresip(folder, account, speech=None):
    """It says `speech`, at 8 kHz, as soon as a call connects."""
    executable, port = program("baresip"), port_for_baresip()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        control = probe.getsockname()[1]
    folder.mkdir()
    microphone = np.concatenate([[] if speech is None else speech, np.zeros(8000 * 120)], dtype="f")
    write_wav(folder / "microphone.wav", microphone, 8000)
    modules = Path(executable).resolve().parents[1] / "lib/baresip/modules"
    (folder / "config").write_text(BARESIP.format(sip=port, folder=folder, control=control, modules=modules))
    (folder / "accounts").write_text(f"{account};answermode=auto\n")
    with running([executable, "-f", folder], folder / "log"), socket.socket() as link:
        wait_for(lambda: link.connect_ex(("127.0.0.1", control)) == 0)
        link.settimeout(60)
        yield Baresip(folder, port, link)


@contextmanager
def kamailio(folder, password):
    """A registrar, and a proxy that stays in the path. It may have been unpacked anywhere."""
    executable, port = program("kamailio"), free_udp_port()
    (libraries,) = Path(executable).resolve().parents[1].glob("lib/*/kamailio")
    modules = "\n".join(f'loadmodule "{libraries}/modules/{name}.so"' for name in KAMAILIO_MODULES)
    (config := folder / "kamailio.cfg").write_text(
        KAMAILIO.format(port=port, password=password, modules=modules).lstrip()
    )
    command = [executable, "-f", config, "-DD", "-E", "-Y", folder]
    with running(command, folder / "kamailio.log", env=os.environ | {"LD_LIBRARY_PATH": str(libraries)}):
        yield port
