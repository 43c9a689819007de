"""Turns the engines that an agent chooses into settings, so that no key goes to the wrong provider."""

import json
from collections.abc import Hashable, Sequence

from pydantic import SecretStr

from voice_server.agent import Agent
from voice_server.agent_checks import CHOSEN_ROLES, is_llm_function
from voice_server.engine_spec import NAMED_BY_SLASH, EngineSpec
from voice_server.settings import PREFIX, Settings

# Where an engine's options stand in `engine_options`, if not under its name.
OPTIONS_KEYS = {
    ("recogniser", "openai"): "transcription",
    ("synthesiser", "openai"): "speech",
    ("synthesiser", "deepgram"): "aura",
    ("llm", "openai-responses"): "openai",
}


def engine_name(settings: Settings, role: str) -> str:
    """Return the name of the engine that the settings choose for a role."""
    name: str | None = getattr(settings, role)
    return name or ("openai" if getattr(settings, f"{role}_url") else "llama")


def options_key(settings: Settings, role: str) -> str:
    name = engine_name(settings, role)
    return "reasoner" if role == "reasoner" else OPTIONS_KEYS.get((role, name), name)


def identity(settings: Settings, role: str) -> Hashable:
    """Return what tells two engines of a role apart. Calls with equal ones share the engine."""
    names = (f"{role}_url", f"{role}_api_key", f"{role}_model", NAMED_BY_SLASH[role])
    options = json.dumps(
        settings.engine_options.get(options_key(settings, role), {}), sort_keys=True, default=repr
    )
    return role, engine_name(settings, role), options, *(getattr(settings, name) for name in names)


def chosen_key(role: str, agent: Agent | None, settings: Settings) -> Hashable:
    """Return the `identity` of an agent's engine, which may be an object of the author's."""
    chosen = agent and getattr(agent, role)
    if is_llm_function(chosen):
        return role, "function"
    return identity(settings, role) if isinstance(chosen, EngineSpec | None) else (role, id(chosen))


class Choices:
    """The server's settings, and those that follow from each agent's choices.

    A role's address, key and model belong to one engine: the one that the settings name or, if they name
    none, the one that all the `known` agents choose. An agent that chooses another gets none of them.
    """

    def __init__(self, settings: Settings, known: Sequence[Agent] = ()) -> None:
        self.settings, self._known = settings, known

    def at_start(self, role: str) -> Agent | None:
        """Return the agent whose engine is loaded at the start, or None if the settings' own is needed."""
        is_chosen = self._known and all(getattr(agent, role) for agent in self._known)
        return self._known[0] if is_chosen else None

    def starting_settings(self) -> Settings:
        settings = self.settings
        for role in CHOSEN_ROLES:
            if agent := self.at_start(role):
                settings = self._with_choice(settings, role, agent)
        return settings

    def settings_for(self, agent: Agent) -> Settings:
        settings = self.settings
        for role in CHOSEN_ROLES:
            settings = self._with_choice(settings, role, agent)
        return settings

    def _owner(self, role: str) -> str:
        if role in self.settings.model_fields_set or not self.at_start(role):
            return engine_name(self.settings, role)
        names = {getattr(getattr(agent, role), "engine", "") for agent in self._known}
        return str(names.pop()) if len(names) == 1 else engine_name(self.settings, role)

    def _with_choice(self, settings: Settings, role: str, agent: Agent) -> Settings:
        if not isinstance(spec := getattr(agent, role), EngineSpec):
            return settings
        settings = settings.changed({role: spec.engine}, {})
        if spec.engine != self._owner(role):
            settings = _without_the_servers_own(settings, role)
        place = f"the agent's {role}"
        if spec.url or spec.api_key:  # an address and a key are never taken from different places
            access = {f"{role}_url": spec.url, f"{role}_api_key": spec.api_key and SecretStr(spec.api_key)}
            settings = settings.changed(
                access, {f"{role}_url": place, f"{role}_api_key": f"the api_key of {place}"}
            )
        names = {f"{role}_model": spec.model}
        if named := (role == "synthesiser" and agent.voice) or spec.named:
            names[NAMED_BY_SLASH[role]] = named
        given = {name: value for name, value in names.items() if value}
        settings = settings.changed(given, dict.fromkeys(given, place))
        options = settings.engine_options.get(key := options_key(settings, role), {}) | spec.options
        return settings.changed({"engine_options": settings.engine_options | {key: options}}, {})


def _without_the_servers_own(settings: Settings, role: str) -> Settings:
    """Reset a role's address, key, model and voice, which were given for another engine."""
    names = f"{role}_url", f"{role}_model", NAMED_BY_SLASH[role], (key := f"{role}_api_key")
    written_as = dict.fromkeys(names, f"the agent's {role}")
    written_as[key] = f"{PREFIX}{key.upper()} together with --{role} {getattr(settings, role)}"
    return settings.changed({name: Settings.model_fields[name].default for name in names}, written_as)
