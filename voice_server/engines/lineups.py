"""Gives each agent the engines that it chooses. Agents that choose alike share them."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from voice_server.agent import Agent, llm_function_of
from voice_server.agent_checks import CHOSEN_ROLES
from voice_server.engines.checking import log_faults
from voice_server.engines.choices import chosen_key
from voice_server.engines.engines import FIELDS, Engines, NoSound, reasoners_key
from voice_server.engines.fallback import Pair
from voice_server.engines.no_chat_model import NoChatModel
from voice_server.engines.plugins import KINDS, engine_for
from voice_server.engines.protocols import Engine
from voice_server.settings import Settings

IDLE_ENGINES = 16  # kept for the next call, such as those with a tenant's own key


class _Lineup(NamedTuple):
    engines: Engines
    keys: list[Hashable]  # of those that were not loaded at the start


class Lineups:
    """The engines of each agent that is in use. `engines` are those that were loaded at the start.

    Engines that were not made from settings, such as a test's fakes, serve every agent.
    """

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._by_agent: dict[int, _Lineup] = {}  # by its id, for as long as it lives: an agent has no hash
        self._loaded: set[Hashable] = set()

    def of(self, agent: Agent) -> Engines:
        """Return the engines of an agent that has been through `load`."""
        return lineup.engines if (lineup := self._by_agent.get(id(agent))) else self._engines

    def fallen_back(self) -> list[str]:
        """Return the roles that a fallback is filling now, for any agent."""
        lineups = [self._engines, *(engines for engines, _ in list(self._by_agent.values()))]
        return list(dict.fromkeys(role for engines in lineups for role in engines.fallen_back()))

    async def load(self, agent: Agent) -> Engines:
        """Load what an agent chooses, unless it is running, and return the agent's engines."""
        base = self._engines
        if id(agent) in self._by_agent:
            return self.of(agent)
        if not base.choices:
            is_own = llm_function_of(agent)
            return self._keep(agent, replace(base, chat_model=NoChatModel()), []) if is_own else base
        settings, keys = base.choices.settings_for(agent), list[Hashable]()
        lineup = replace(base, settings=settings)
        for role in CHOSEN_ROLES:
            if (key := self._key_if_other(role, agent, settings)) is not None:
                keys.append(key)
                setattr(lineup, FIELDS[role], await self._get(role, key, self._maker(role, agent, settings)))
        assert base.settings
        if (key := reasoners_key(settings)) != reasoners_key(base.settings):
            lineup.reasoner = None  # it is loaded if the agent needs one
            keys.append(key)
            self._loaded.add(key)
        if not keys and settings is base.choices.settings:
            return base
        return self._keep(agent, lineup, keys)

    def _keep(self, agent: Agent, lineup: Engines, keys: list[Hashable]) -> Engines:
        self._by_agent[id(agent)] = _Lineup(lineup, keys)
        weakref.finalize(agent, self._by_agent.pop, id(agent), None)
        self._close_idle()
        return lineup

    def _key_if_other(self, role: str, agent: Agent, settings: Settings) -> Hashable | None:
        """Return the key of an agent's engine, or None if it is the one that was loaded at the start."""
        base = self._engines
        assert base.choices and base.settings
        if isinstance(getattr(base, FIELDS[role]), NoSound):
            return None
        key = chosen_key(role, agent, settings)
        return None if key == chosen_key(role, base.choices.at_start(role), base.settings) else key

    def _maker(self, role: str, agent: Agent, settings: Settings) -> Callable[[], Any]:
        # One fallback serves all, since it may be a model on this machine.
        first = getattr(self._engines, FIELDS[role])
        fallback = first.second if isinstance(first, Pair) else None
        return partial(engine_for, role, getattr(agent, role), settings, self._engines.scheduler, fallback)

    async def _get(self, role: str, key: Hashable, make: Callable[[], Engine]) -> Engine:
        late = self._engines.late
        is_new = key not in late
        self._loaded.add(key)
        engine = await late.get(key, make, fetch=True)
        if is_new:
            late.run_ahead(log_faults({KINDS[role]: engine.first if isinstance(engine, Pair) else engine}))
        return engine

    def _close_idle(self) -> None:
        late = self._engines.late
        in_use = {key for _, keys in list(self._by_agent.values()) for key in keys}
        late.close_unused(self._loaded - in_use, keep=IDLE_ENGINES)
        self._loaded = {key for key in self._loaded if key in late or key in in_use}
