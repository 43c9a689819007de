"""Starts a program under bubblewrap, with a restricted view of the system and at low priority."""

import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from voice_server.builtin.layers import MOUNT, Layers
from voice_server.builtin.overlay import Overlay
from voice_server.builtin.seccomp import write_filter
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")
PYTHON = "/opt/bin/python"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
ENVIRONMENT = {
    "PATH": f"/opt/bin:{SYSTEM_PATH}",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Not all of /usr: applications and their secrets are often kept in /usr/src or /usr/local/etc.
PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
RUNTIME = (
    *(f"{prefix}/{name}" for prefix in ("/usr", "/usr/local", "") for name in PROGRAMS),
    *("/usr/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/X11/app-defaults"),
)
# No --new-session, which would undo the low priority. Instead there is no terminal to reach.
ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --hostname sandbox"
)
LOW_PRIORITY = 'echo 1000 >/proc/self/oom_score_adj; exec nice -n 19 "$@"'
# Root owns the host's device files, and needs no capability to change their modes.
PROTECTED_DEVICES = ["unshare", "-Urm", "sh", "-c", 'mount -o remount,bind,ro /dev && exec "$@"', "sh"]


class NoSandbox(ToolError):
    """The sandbox cannot be started. A caller may hear the message, so the reason is only in `advice`."""

    def __init__(self, reason: str) -> None:
        super().__init__("Code cannot be run, because the sandbox is not available.")
        self.advice = (
            f"The sandbox is not available: {reason}. It needs Linux with user namespaces allowed, and "
            "bubblewrap 0.8 or later (apt install bubblewrap libseccomp2)."
        )


def unavailable(reason: str) -> NoSandbox:
    """Log why the sandbox cannot be started, and return the error to raise."""
    log.warning("%s", (error := NoSandbox(reason)).advice)
    return error


def start(
    layers: Layers, overlay: Overlay | None, tmp_bytes: int, program: list[str]
) -> tuple[subprocess.Popen[bytes], int | None]:
    """Start a program in a sandbox, which dies with the calling *thread*.

    Return the process, and the id of the sandbox's init if it got that far.
    """
    if not (bwrap := shutil.which("bwrap")):
        raise unavailable("bubblewrap is not installed")
    with os.fdopen(os.memfd_create("seccomp"), "rb") as rules:
        write_filter(rules.fileno())
        rules.seek(0)
        reader, writer = os.pipe()
        with os.fdopen(reader, "rb") as info:
            try:
                process = subprocess.Popen(
                    [
                        *(PROTECTED_DEVICES if os.geteuid() == 0 else []),
                        *(overlay.launcher if overlay else []),
                        *("sh", "-c", LOW_PRIORITY, "sh", bwrap, *ISOLATION.split()),
                        *("--uid", str(os.getuid()), "--gid", str(os.getgid())),  # not the launcher's root
                        *("--seccomp", str(rules.fileno()), "--info-fd", str(writer), "--clearenv"),
                        *(word for pair in ENVIRONMENT.items() for word in ("--setenv", *pair)),
                        *_system(layers, tmp_bytes),
                        *(["--bind", str(overlay.merged), MOUNT] if overlay else _shared_folder(layers)),
                        *("--chdir", MOUNT, "--remount-ro", "/"),
                        *program,
                    ],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd="/",
                    env={"PATH": SYSTEM_PATH},
                    pass_fds=(rules.fileno(), writer),
                    process_group=0,  # or `kill 0` would reach the server
                )
            finally:
                os.close(writer)
            report = b""
            while b"}" not in report and (line := info.readline()):
                report += line
    return process, json.loads(report)["child-pid"] if b"}" in report else None


def _system(layers: Layers, tmp_bytes: int) -> list[str]:
    """Return the arguments that show the system's programs and Python, and hide private folders in them."""
    python = Path(sys.executable).resolve()
    # Only these parts of the interpreter's prefix, which may be a home folder.
    shown = [
        *RUNTIME,
        str(python),
        *(f"{Path(sys.base_prefix).resolve()}/{name}" for name in ("lib", "lib64")),
    ]
    words = ["--size", str(tmp_bytes), "--tmpfs", "/tmp"]
    for path in dict.fromkeys(shown):
        words += ["--ro-bind-try", path, path]
    data_dirs = [layers.data_dir] if layers.data_dir and layers.data_dir.is_dir() else []
    for private in sorted([*data_dirs, layers.author.parent], reverse=True):  # the inner one first
        for path in shown:
            if (real := Path(path).resolve()) in private.parents:
                words += _emptied(path / private.relative_to(real))
    for device in ("null", "zero", "random", "urandom"):
        words += ["--dev-bind", f"/dev/{device}", f"/dev/{device}"]
    links = {PYTHON: str(python), f"{PYTHON}3": str(python), "/dev/shm": "/tmp", "/dev/fd": "/proc/self/fd"}
    links |= {f"/dev/std{name}": f"/proc/self/fd/{fd}" for fd, name in enumerate(("in", "out", "err"))}
    for link, target in links.items():
        words += ["--symlink", target, link]
    return [*words, "--proc", "/proc", "--remount-ro", "/proc"]


def _shared_folder(layers: Layers) -> list[str]:
    """Return the arguments that mount the author's folder itself, with the server's files hidden."""
    hidden, words = layers.hidden(), ["--bind", str(layers.author), MOUNT]
    # A mount point cannot be renamed, which would take what is hidden to where the next sandbox shows it.
    for parent in sorted({parent for path in hidden for parent in path.parents[:-1]}):
        words += ["--bind", str(layers.author / parent), str(MOUNT / parent)]
    for path in hidden:
        is_folder = (layers.author / path).is_dir()
        words += _emptied(MOUNT / path) if is_folder else ["--ro-bind", "/dev/null", str(MOUNT / path)]
    return words


def _emptied(folder: Path) -> list[str]:
    return ["--tmpfs", str(folder), "--remount-ro", str(folder)]
