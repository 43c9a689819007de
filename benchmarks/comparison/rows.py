"""The comparison's rows: what each needs measured, and which figures it sets side by side."""

from dataclasses import dataclass, replace

from .agents import SetUp

OURS, PIPECAT = "voice-server", "Pipecat"
CAPACITY = "capacity"


@dataclass(frozen=True)
class Measurement:
    """One scenario of `voice-server bench`, or the search for capacity, against one agent."""

    agent: str
    set_up: SetUp
    scenario: str = "turns"
    at_once: int | None = 1  # None is the server's default limit

    def __str__(self) -> str:
        calls = {1: "", None: ", at the default limit"}.get(self.at_once, f", {self.at_once} calls at once")
        return f"{self.agent}, {self.set_up}, {self.scenario}{calls}"


@dataclass(frozen=True)
class Pair:
    """A measurement of ours, and the one that it is divided by."""

    title: str
    ours: Measurement
    against: Measurement


def _with_pipecat(title: str, ours: Measurement) -> Pair:
    return Pair(f"{title}, against Pipecat", ours, replace(ours, agent=PIPECAT))


_HOSTED, _LOCAL = Measurement(OURS, SetUp.HOSTED), Measurement(OURS, SetUp.LOCAL)
ROWS = {
    "hosted": [_with_pipecat("hosted", _HOSTED)],
    "local": [Pair("local, against Pipecat hosted", _LOCAL, replace(_HOSTED, agent=PIPECAT))],
    "stand-ins": [_with_pipecat("stand-ins", Measurement(OURS, SetUp.STAND_INS))],
    "capacity": [_with_pipecat("capacity on stand-ins", Measurement(OURS, SetUp.STAND_INS, CAPACITY))],
    "three-calls": [Pair("three calls hosted, against one", replace(_HOSTED, at_once=3), _HOSTED)],
    "limit": [Pair("local at the default limit, against one call", replace(_LOCAL, at_once=None), _LOCAL)],
    "interruptions": [_with_pipecat("interruptions", replace(_HOSTED, scenario="interruptions"))],
    "backchannels": [_with_pipecat("backchannels", replace(_HOSTED, scenario="backchannels"))],
}
