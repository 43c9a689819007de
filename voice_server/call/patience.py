"""Makes the floor's policy from the pipeline and the active agent, and keeps it up to date."""

from collections.abc import Callable
from dataclasses import asdict, replace

from voice_server.agent import Agent
from voice_server.call.pipeline import pipeline_named
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor
from voice_server.journal.authoring import AgentUpdated
from voice_server.journal.events import Event, HandedOver, PolicyChosen
from voice_server.journal.sink import EventSink
from voice_server.settings import Settings

OWN_SETTINGS = ("eagerness", "silence_timeout", "longest_turn")


def policy_for(pipeline_name: str, agent: Agent, settings: Settings, transport: str = "webrtc") -> Policy:
    """Return a pipeline's policy, with what the agent asks for in place of the settings."""
    own = {name: value for name in OWN_SETTINGS if (value := getattr(agent, name)) is not None}
    settings = settings.model_copy(update=own)
    policy = pipeline_named(pipeline_name, settings).policy
    return replace(
        policy,
        murmur_every=policy.murmur_every if agent.backchannels else None,
        idle_timeout=agent.idle_timeout,
        longest_turn=settings.longest_turn,
        least_wait=agent.silence_timeout or 0.0,
        # A phone has no button, and OpenAI's protocols have their own ways to end a turn.
        manual=agent.turns == "manual" and transport == "webrtc",
    )


class Patience:
    """Sends `policy` again when a handover or an update has changed it."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        pipeline_name: str,
        floor: Callable[[], Floor],
        transport: str = "webrtc",
    ) -> None:
        self._events, self._active = events, active
        self._policy = floor().policy  # the newest that was sent, which the floor may not have read yet
        self._pipeline_name, self._transport = pipeline_name, transport

    def read(self, event: Event) -> None:
        if isinstance(event, HandedOver | AgentUpdated):
            active = self._active
            policy = policy_for(self._pipeline_name, active.agent, active.settings, self._transport)
            if policy != self._policy:
                self._policy = policy
                self._events.send(PolicyChosen(asdict(policy)))
