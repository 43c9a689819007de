"""System programs that tests start for themselves: PostgreSQL and coturn."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

TURN_SECRET = "turn-secret-of-the-tests"


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def needs_namespaces():
    needs("unshare", "nsenter", "ip")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("unshare may not make a network namespace")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(*command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return result


class Postgres:
    """On a Unix socket alone, which also reaches into a network namespace."""

    def __init__(self, folder, programs):
        self._folder, self._programs = folder, programs
        self.url = f"postgresql://voice@/postgres?host={folder}"

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-k {self._folder} -c listen_addresses= -c fsync=off"
        self.run("pg_ctl", "-w", "-o", options, "-l", self._folder / "log", "start")

    def stop(self):
        if (self._folder / "data/postmaster.pid").exists():
            self.run("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        pytest.skip("PostgreSQL's initdb is not on PATH")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        server = Postgres(folder, Path(found[0]).parent)
        server.run("initdb", "--no-sync", "--auth=trust", "--username=voice", "--encoding=UTF8", "--locale=C")
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def coturn(folder, address, port, *, within=()):
    needs("turnserver")
    log = folder / "turn.log"
    flags = (
        "-n -v --use-auth-secret --realm=test --no-cli --no-tls --no-dtls --allow-loopback-peers --simple-log"
    )
    places = f"--log-file={log}", f"--pidfile={folder}/turn.pid", f"--userdb={folder}/turn.db"
    network = f"--listening-ip={address}", f"--relay-ip={address}", f"--listening-port={port}"
    command = "turnserver", *flags.split(), *places, *network, f"--static-auth-secret={TURN_SECRET}"
    with started(*within, *command, stdout=subprocess.DEVNULL) as process:
        until(lambda: log.exists() and "listener opened" in log.read_text())
        yield log
        process.kill()
