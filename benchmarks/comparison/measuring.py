"""Makes the comparison's measurements, with one agent running at a time."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace

import httpx2

from voice_server.errors import VoiceServerError

from ..latency.calls import Plan, run_scenario, trial_count, warm_up
from ..latency.clips import Speech
from ..latency.servers import Server
from ..latency.trial_log import TrialLog
from ..latency.trials import SCENARIOS
from .agents import SetUp
from .capacity import most_served, try_calls
from .load import Load
from .processor import divided_cores, pinned
from .rows import CAPACITY, Measurement
from .stand_ins import StandIns, stand_ins
from .table import Figures, load_figures, trial_figures

Start = Callable[[SetUp, StandIns], AbstractContextManager[Server]]


@dataclass(frozen=True)
class Measurer:
    """Starts each agent by its name, and speaks each set-up's speech to it."""

    agents: Mapping[str, Start]
    speech: Mapping[SetUp, Speech]
    count: int
    first_calls: int
    trial_log: TrialLog = field(default_factory=TrialLog)

    def measure(self, wanted: Sequence[Measurement]) -> Iterator[tuple[Measurement, Figures]]:
        """Yield each measurement's figures. Those of one agent and set-up share a server."""
        scenarios = [each for each in wanted if each.scenario != CAPACITY]
        for key in dict.fromkeys((each.agent, each.set_up) for each in scenarios):
            yield from self._scenarios([each for each in scenarios if (each.agent, each.set_up) == key])
        for each in wanted:
            if each.scenario == CAPACITY:
                yield each, self._capacity(each)

    def _scenarios(self, alike: Sequence[Measurement]) -> Iterator[tuple[Measurement, Figures]]:
        agent, set_up = alike[0].agent, alike[0].set_up
        speech = self.speech[set_up]
        with stand_ins() as models, self.agents[agent](set_up, models) as server:
            target = replace(models.target(server.url), chat=None if set_up is SetUp.LOCAL else models.chat)
            if not asyncio.run(warm_up(target, speech)) and target.chat:
                raise VoiceServerError(f"{agent}, {set_up}: the first turn did not reach the scripted model.")
            for each in alike:
                count = trial_count(each.scenario, speech, self.count)
                plan = Plan(each.scenario, count, each.at_once or default_limit(server.url))
                title = f"{agent} {set_up}" + (f" with {plan.at_once} calls" if each.at_once != 1 else "")
                on_trial = self.trial_log.begin(title, each.scenario, SCENARIOS[each.scenario].meaning, count)
                asyncio.run(run_scenario(plan, target, speech, on_trial))
                calls: Figures = {} if each.at_once else {"calls at once": plan.at_once}
                yield each, calls | trial_figures(self.trial_log.runs[-1]["trials"])

    def _capacity(self, measurement: Measurement) -> Figures:
        server_cores, caller_cores = divided_cores()
        clip = self.speech[measurement.set_up].opener

        def measure(calls: int) -> Load:
            # A new server each time, so that no step inherits another's backlog or memory.
            with pinned(caller_cores), stand_ins() as models, ExitStack() as stack:
                with pinned(server_cores):
                    server = stack.enter_context(self.agents[measurement.agent](measurement.set_up, models))
                return try_calls(server.url, server.pid, calls, clip, models)

        self.trial_log.tell(
            f"{measurement}, with the server {'on one core' if server_cores else 'unpinned'}:"
        )
        return load_figures(most_served(measure, self.first_calls))


def default_limit(url: str) -> int:
    """Return the number of calls that our server at `url` says it admits."""
    ready = httpx2.URL(url).join("/readyz")
    try:
        return int(httpx2.get(ready, trust_env=False).json()["limit"])
    except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
        raise VoiceServerError(f"{ready} gave no call limit: {error!r}") from None
