"""Runs the author's file and finds the agent in it. A mistake is reported by its place in their code."""

import asyncio
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from voice_server.agent import Agent
from voice_server.call_info import CallInfo
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver, AgentSource, checked_source
from voice_server.store.project_file import Source

MODULE = "__agent__"
DEMO = Agent(
    "You are a friendly voice assistant. Answer in one or two short spoken sentences.",
    greeting="Hello! What would you like to talk about?",
    backchannels=True,
    client_instructions="replace",
)


def load_agent(path: Path) -> AgentSource:
    """Run an agent file and return its `agent`: an `Agent`, or a function that makes one for each call."""
    if not path.is_file():
        raise VoiceServerError(f"There is no agent file at {path}.")
    path = path.resolve()
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    loader = SourceFileLoader(MODULE, str(path))
    spec = spec_from_loader(MODULE, loader)
    assert spec
    module = sys.modules[MODULE] = module_from_spec(spec)
    try:
        # Not through the bytecode cache, which misses an edit made within a second of the last.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except (Exception, SystemExit) as error:
        raise VoiceServerError(describe_error(error, path)) from None
    if (agent := vars(module).get("agent")) is None:
        raise VoiceServerError(
            f'{path} has no `agent`. Add a line such as: agent = Agent("You are helpful.")'
        )
    try:
        return checked_source(agent)
    except VoiceServerError as error:
        raise VoiceServerError(f"{path}: {error}") from None


def agents_in_file() -> list[Agent]:
    """Return all the agents at the top of the file that was last loaded, such as those of handoffs."""
    return [each for each in vars(sys.modules[MODULE]).values() if isinstance(each, Agent)]


def one_agent(source: AgentSource) -> Agent:
    """Return the agent for a command that has no real caller, as for a call from the terminal."""
    return asyncio.run(AgentResolver(source).agent_for(CallInfo("terminal")))


def source_of(path: Path | None) -> Source | str:
    """Return what identifies an agent file's project. With no file, that is the demo's name."""
    return Source(path.resolve()) if path else "demo"


def describe_error(error: BaseException, path: Path) -> str:
    """Describe an error by the last line of the author's own code that led to it."""
    if isinstance(error, SyntaxError):
        file, line, text, message = error.filename or str(path), error.lineno, error.text, error.msg
    else:
        theirs = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_relative_to(path.parent)
            and not Path(frame.filename).is_relative_to(Path(__file__).parents[1])
            and "site-packages" not in frame.filename
        ]
        if not theirs:
            return f"{path}: {error}"
        file, line, text, message = theirs[-1].filename, theirs[-1].lineno, theirs[-1].line, str(error)
    place = f"{file}, line {line}" if line else file
    return f"{place}: {type(error).__name__}: {message}" + (f"\n    {text.strip()}" if text else "")
