"""`voice-server replay`: runs a stored call again, through the floor alone or from its recording."""

import asyncio
import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from voice_server.agent import Agent
from voice_server.agent_checks import HOOKS, is_llm_function
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.cli.agent_file import DEMO, load_agent, one_agent
from voice_server.cli.printing import print_line, warn
from voice_server.cli.stored_calls import StoredCall, load_call
from voice_server.errors import VoiceServerError
from voice_server.floor.floor import replay
from voice_server.journal import events, steering
from voice_server.profiler.profile import Profile, Turn, profile_of
from voice_server.profiler.summary import summary_of
from voice_server.settings import Settings
from voice_server.store.recordings import read_caller, recording_path
from voice_server.testing.live import live_call

SAME_PAUSE_SECONDS = 0.4
BUTTON = {
    steering.TurnStartRequested.type: "start_turn",
    steering.TurnEndRequested.type: "end_turn",
    steering.DiscardRequested.type: "drop_turn",
}


def replay_floor(name: str, settings: Settings) -> int:
    """Replay a journal through the floor, and print each decision that differs. Return 1 if any does."""
    call = load_call(name, settings)
    if not any(isinstance(event, events.PolicyChosen) for event in call.journal):
        raise VoiceServerError(f"The journal of {call.id} names no floor policy, so it cannot be replayed.")
    before = [event for event in call.journal if isinstance(event, events.FloorChanged)]
    try:
        after = replay(call.journal)
    except (AssertionError, TypeError) as error:
        raise VoiceServerError(
            f"The journal of {call.id} does not fit this version's floor: {error!r}"
        ) from None
    # The floor may not have read the last events before the call ended.
    after = [
        decision
        for index, decision in enumerate(after)
        if index < len(before) or decision.at < call.journal[-1].at - 0.1
    ]
    old, new = [[f"{each.state} ({each.reason})" for each in decisions] for decisions in (before, after)]
    changes = [
        op for op in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if op[0] != "equal"
    ]
    for _, old_from, old_to, new_from, new_to in changes:
        for sign, decisions in (("-", before[old_from:old_to]), ("+", after[new_from:new_to])):
            for decision in decisions:
                print_line(f"{sign} {decision.at:8.2f} s  {decision.state} ({decision.reason})")
    verdict = f"changed in {len(changes)} places" if changes else "all the same"
    print_line(f"{len(before)} decisions of the floor: {verdict}.")
    return int(bool(changes))


def replay_recording(name: str, agent_file: Path | None, settings: Settings) -> int:
    """Play a call's recording to an agent in real time, and compare the two calls' turns."""
    call = load_call(name, settings)
    if not call.id.isalnum() or not (path := recording_path(settings.data_dir, call.id)).is_file():
        raise VoiceServerError(
            f"Call {call.id} has no recording, which other settings need. Serve with --record true."
        )
    speech, before = read_caller(path), profile_of(call.id, call.journal)
    if "pipeline" not in settings.model_fields_set:
        settings = settings.model_copy(update={"pipeline": before.pipeline})
    # Tools and hooks act on the world, and the recording holds the caller's "yes".
    agent = _agent_of(call, agent_file)
    hooks: dict[str, Any] = {name: None for name in HOOKS if name != "floor_policy"}
    agent = replace(agent, tools=(), llm=None if is_llm_function(agent.llm) else agent.llm, **hooks)
    if not any(isinstance(event, steering.TurnStartRequested) for event in call.journal):
        agent = replace(agent, turns="auto")  # the caller had no button
    warn(f"Playing {len(speech) / CALLER_RATE:.0f} s in real time, without tools or hooks.")
    journal = asyncio.run(_play(agent, settings, speech, call.journal))
    _compare(before, profile_of("replay", journal))
    return 0


def _agent_of(call: StoredCall, agent_file: Path | None) -> Agent:
    if agent_file:
        return one_agent(load_agent(agent_file))
    if call.agent and Path(call.agent).is_file():
        return one_agent(load_agent(Path(call.agent)))
    if call.agent == "demo":
        return DEMO
    warn(f"The agent file {call.agent} is not here, so a plain agent answers. Name it with --agent.")
    return replace(DEMO, greeting=None, backchannels=False)


async def _play(
    agent: Agent, settings: Settings, speech: Samples, original: Sequence[events.Event]
) -> list[events.Event]:
    async with live_call(agent, settings) as caller:
        caller.mix(speech[round(caller.now * CALLER_RATE) :])
        for event in original:
            if isinstance(event, events.TextReceived):
                await asyncio.sleep(event.at - caller.now)
                caller.type(event.text)
            elif event.type in BUTTON:
                await asyncio.sleep(event.at - caller.now)
                caller.send(type=BUTTON[event.type])
        await asyncio.sleep(len(speech) / CALLER_RATE - caller.now)
        await caller.until("idle")
        return caller.events()


def _compare(before: Profile, after: Profile) -> None:
    """Print both calls' turns side by side, paired by when the caller fell silent, which both share."""
    turns = sorted(
        [(turn, side) for side, profile in enumerate((before, after)) for turn in profile.turns],
        key=lambda pair: pair[0].since,
    )
    print_line(f"{'at':>8}{'before':>12}{'after':>12}  caller")
    while turns:
        (first, side), *turns = turns
        pair = {side: first}
        if turns and turns[0][1] != side and turns[0][0].since - first.since < SAME_PAUSE_SECONDS:
            pair[1 - side] = turns.pop(0)[0]
        gaps = [_gap_of(pair.get(index)) for index in (0, 1)]
        words = " -> ".join(dict.fromkeys(pair[index].text for index in sorted(pair)))
        print_line(f"{first.since:6.1f} s{gaps[0]:>12}{gaps[1]:>12}  {words}")
    for label, profile in (("Before", before), ("After", after)):
        summary = summary_of([profile])
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in summary["turns"].items())
        median = "no median gap" if (gap := summary["gap_ms"]["p50"]) is None else f"median gap {gap:.0f} ms"
        yielded = sum(overlap.stop_ms is not None for overlap in profile.overlaps)
        sounds = f"yielded to {yielded} of {len(profile.overlaps)} sounds"
        print_line(f"{label} ({profile.pipeline}): {median}; {outcomes}; {sounds}.")


def _gap_of(turn: Turn | None) -> str:
    if not turn:
        return "no turn"
    return f"{turn.gap_ms:.0f} ms" if turn.outcome == "answered" else turn.outcome
