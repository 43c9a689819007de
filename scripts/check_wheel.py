"""Installs the project into an empty environment outside the checkout, and calls it there.

    python scripts/check_wheel.py [REQUIREMENT]

By default it builds the wheel. A requirement such as `git+file:///...` is installed instead.
"""

import os
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

ROOT = Path(__file__).parents[1]
AGENT = """from models import HOURS
from voice_server import Agent

async def on_turn(text, ctx):
    return HOURS

agent = Agent("Be brief.", on_turn=on_turn)
"""
QUESTION = """import asyncio, sys
from voice_server.benchmarks.clips import synthesised
from voice_server.audio.frames import to_pcm16
from voice_server.settings import Settings
(clip,) = asyncio.run(synthesised(["When do you close today?"], Settings())).values()
sys.stdout.buffer.write(to_pcm16(clip.audio).tobytes())
"""
NO_ENDPOINT = "http://127.0.0.1:1/v1"  # on_turn answers, so no chat model need be loaded


def run(*command: object, cwd: Path, check: bool = True) -> bytes:
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True)
    if check and done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout.decode()}{done.stderr.decode()}")
    return done.stdout if check else done.stdout + done.stderr


def built(folder: Path) -> Path:
    """From a copy of the tracked files, so that nothing stale gets in."""
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).decode().splitlines():
        if (ROOT / name).is_file():
            (copy := folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./source", cwd=folder)
    return next(folder.glob("*.whl"))


def check(folder: Path, requirement: str) -> None:
    programs = folder / "env/bin"
    python, constraints = ("--python", programs / "python"), ("--constraint", ROOT / "constraints.txt")
    pip = (sys.executable, "-m", "pip", *python, "install")
    install = ("uv", "pip", "install", *python) if shutil.which("uv") else pip
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    run(*install, *constraints, requirement, cwd=folder)
    assert not any(folder.glob("env/lib/*/site-packages/torch")), "torch was installed"
    missing = run(programs / "python", "-c", "import voice_server.computer", cwd=folder, check=False)
    assert b"needs the computer extra" in missing, missing

    (folder / "models.py").write_text('HOURS = "We close at six."\n')
    (folder / "agent.py").write_text(AGENT)
    with wave.open(str(folder / "question.wav"), "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(run(programs / "python", "-c", QUESTION, cwd=folder))
    serve = [programs / "voice-server", "serve", "agent.py", "--port=0", f"--llm-url={NO_ENDPOINT}"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            for page in (ROOT / "web_client").rglob("*.[jch][st]*"):
                with urlopen(f"{url.rstrip('/')}/client/{page.relative_to(ROOT / 'web_client')}") as served:
                    assert served.read() == page.read_bytes(), page
            said = run(programs / "voice-server", "call", "question.wav", "--url", url, cwd=folder)
            assert b"Agent:  We close at six." in said, said
        finally:
            server.terminate()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ |= {"VOICE_SERVER_MEDIA_ADDRESS": "127.0.0.1", "VOICE_SERVER_DATA_DIR": f"{scratch}/data"}
        check(Path(scratch), sys.argv[1] if sys.argv[1:] else str(built(Path(scratch))))
    print("It installs, serves its page and answers a call.")
