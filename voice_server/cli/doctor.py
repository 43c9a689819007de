"""`voice-server doctor`: runs every check, and prints what it found and how to mend it."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from voice_server.call.roster import Roster
from voice_server.cli import machine_checks, service_checks
from voice_server.cli.agent_file import DEMO, load_agent
from voice_server.cli.machine_checks import Finding
from voice_server.cli.printing import print_line
from voice_server.errors import VoiceServerError
from voice_server.redaction import redacted
from voice_server.settings import Settings


def examine(agent_file: Path | None, settings: Settings) -> int:
    """The exit status: 1 if anything would stop the server or its calls."""
    roster = Roster(load_agent(agent_file) if agent_file else DEMO)
    checks = {
        "cores": machine_checks.cores(settings),
        "models": machine_checks.models(settings, for_tools=roster.has_tools),
        "sandbox": machine_checks.sandbox(),
        "access": machine_checks.access(settings),
        "ports": machine_checks.ports(settings),
        "store": service_checks.store(settings),
        "endpoints": service_checks.endpoints(settings),
        "context": service_checks.context(roster.likely, settings),
        "relays": service_checks.relays(settings),
    }
    failures = sum(asyncio.run(_report(name, findings)) for name, findings in checks.items())
    print_line(f"{failures} to mend." if failures else "Nothing stands in the way of a call.")
    return min(failures, 1)


async def _report(name: str, findings: AsyncIterator[Finding]) -> int:
    found: list[Finding] = []
    try:
        async for finding in findings:
            found += [finding]
    except VoiceServerError as error:
        found += [("FAIL", str(error))]
    for verdict, text in found:
        print(f"{verdict:5}{name:10} ", end="")
        print_line(redacted(text))
    return sum(verdict == "FAIL" for verdict, _ in found)
