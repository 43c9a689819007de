"""The scenarios. A trial is judged by the audio and the model's requests, so any agent is judged alike."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from voice_server.errors import VoiceServerError

from . import script
from .clips import Clip, Speech
from .measured_line import SILENT_SECONDS, MeasuredLine, sleep_until
from .scripted_chat import ScriptedChat
from .word_errors import plain_words, word_errors

Trial = dict[str, Any]  # times end in _ms, and are None where the thing never happened; shares are booleans
PATIENCE_SECONDS = 8
STALL_SECONDS = 2.0
PAUSE_SECONDS = 0.4  # a turn with a silence this long counts as one with a pause
TALKS_FOR_SECONDS, FLOWS_FOR_SECONDS = 2.0, 0.5  # before it is talked over, and then after its next sound
HELD_SECONDS = 1.5  # after the clip: a quicker answer would hide the silence that marks the stop
# After the clip: an answer to it has ended by then, and the long reply has not.
SCRIPTED_VERDICT_SECONDS, VERDICT_SECONDS = (2.5, 4.0), (6.0, 8.0)
ECHO_VERDICT_SECONDS = (5.0, 8.0)  # after the long reply began
LEAST_TALKING_SHARE, LEAST_POWER = 0.6, 1 / 8  # sentences differ by up to 8 dB, and a ducked reply by more


@dataclass(frozen=True)
class Caller:
    """What a trial works with: the open line, the speech, and the scripted model if the agent uses it."""

    ear: MeasuredLine
    say: Callable[[Clip], float]  # returns the time of the clip's first sample
    speech: Speech
    chat: ScriptedChat | None
    is_alone: bool  # the model cannot tell one call's requests from another's


@dataclass(frozen=True)
class Scenario:
    """What the caller does in one kind of trial, and how a failure is scored."""

    kinds: tuple[str, ...]  # of clip that it needs; it speaks the first
    act: Callable[[Caller, Clip | None], Awaitable[Trial]]
    failed: Trial  # what a call counts as that could not be made, or had no long reply
    meaning: str

    @property
    def is_turn(self) -> bool:
        return self.act is _turn


async def _turn(caller: Caller, clip: Clip | None) -> Trial:
    assert clip
    ear, chat = caller.ear, caller.chat or ScriptedChat()
    chat.reply, asked, events = script.reply_to(clip.name), chat.requests, len(ear.events)
    began = caller.say(clip)
    await sleep_until(finished := began + clip.end)
    if any(at < finished for at in ear.audible(began)):
        trial: Trial = {"cut_off": True, "unanswered": False}
    elif (answered := await ear.first_sound(finished, finished + PATIENCE_SECONDS)) is None:
        trial = dict(_UNANSWERED)
    else:
        understood = chat.last_turn
        await sleep_until(answered + STALL_SECONDS)
        silences = [length for _, length in ear.silences(answered, answered + STALL_SECONDS)]
        # A scripted reply outlasts this time, but another model's may simply be over.
        stall = max(silences if chat.requests > asked else silences[:-1])
        trial = {
            "gap_ms": _ms(answered - finished),
            "stall_ms": _ms(stall),
            "cut_off": False,
            "unanswered": False,
        }
        timings = [event.get("gap_ms") for event in ear.events[events:] if event["type"] == "turn_timing"]
        if timings and isinstance(timings[-1], float):
            trial["server_gap_ms"] = timings[-1]
        if caller.is_alone and chat.requests > asked and (said := plain_words(clip.text)):
            errors = word_errors(said, plain_words(understood))
            trial |= {"words": len(said), "word_errors": errors, "understood": understood}
    if caller.chat and caller.is_alone:
        trial["requests"] = chat.requests - asked
    return trial | {"pauses": sum(end - start >= PAUSE_SECONDS for start, end in clip.pauses)}


@dataclass(frozen=True)
class _Overlap:
    """When a clip over a long reply began, when it was judged, and what the reply did."""

    began: float
    judged: float
    kept_floor: bool
    silent: float | None
    was_asked: bool  # the scripted model, if there is one


async def _start_long_reply(caller: Caller) -> float:
    """Get the agent into a long reply, and return when that became audible."""
    clip = caller.speech.opener if caller.chat else caller.speech.ask_for_long_reply
    if caller.chat:
        caller.chat.reply = script.MONOLOGUE
    asked = caller.say(clip) + clip.end
    if (answered := await caller.ear.first_sound(asked, asked + PATIENCE_SECONDS)) is None:
        raise VoiceServerError("The agent did not answer the turn that asks for a long reply.")
    if caller.chat:
        caller.chat.reply = script.ACKNOWLEDGEMENT
    return answered


def _holds_floor(ear: MeasuredLine, answered: float, since: float, until: float) -> bool:
    """Return whether the agent talked for most of a period, about as loudly as when it `answered`."""
    usual = ear.speech_power(answered, answered + TALKS_FOR_SECONDS + FLOWS_FOR_SECONDS)
    is_loud = ear.speech_power(since, until) > LEAST_POWER * usual
    return is_loud and ear.talking_share(since, until) > LEAST_TALKING_SHARE


async def _talk_over(caller: Caller, clip: Clip) -> _Overlap:
    ear, chat, answered = caller.ear, caller.chat, await _start_long_reply(caller)
    await sleep_until(due := answered + TALKS_FOR_SECONDS)
    if (flowing := await ear.first_sound(due, due + 3)) is None:
        raise VoiceServerError("The agent gave no long reply when asked for one.")
    await sleep_until(flowing + FLOWS_FOR_SECONDS)
    asked, sent = chat.requests if chat else 0, caller.say(clip)
    began, ended = sent + clip.start, sent + clip.end
    if chat:
        chat.not_before = ended + HELD_SECONDS
    since, until = (ended + seconds for seconds in (SCRIPTED_VERDICT_SECONDS if chat else VERDICT_SECONDS))
    await sleep_until(until)
    kept_floor = _holds_floor(ear, answered, since, until)
    return _Overlap(
        began, until, kept_floor, ear.fell_silent(began, until), not chat or chat.requests > asked
    )


async def _interruption(caller: Caller, clip: Clip | None) -> Trial:
    assert clip
    overlap, ear = await _talk_over(caller, clip), caller.ear
    if overlap.kept_floor or overlap.silent is None:
        return _IGNORED
    answer = [at for at in ear.audible(overlap.silent + SILENT_SECONDS) if at < overlap.judged]
    return {
        "hush_ms": _ms(ear.fell_quiet(overlap.began, overlap.silent) - overlap.began),
        "stop_ms": _ms(overlap.silent - overlap.began),
        "yielded": True,
        "answered": overlap.was_asked and bool(answer),
    }


async def _harmless_sound(caller: Caller, clip: Clip | None) -> Trial:
    assert clip
    overlap = await _talk_over(caller, clip)
    return {"kept_floor": overlap.kept_floor, "talked_through": overlap.kept_floor and overlap.silent is None}


async def _echo(caller: Caller, clip: Clip | None) -> Trial:
    answered = await _start_long_reply(caller)
    since, until = (answered + seconds for seconds in ECHO_VERDICT_SECONDS)
    await sleep_until(until)
    return {"kept_floor": _holds_floor(caller.ear, answered, since, until)}


def _ms(seconds: float) -> float:
    return round(1000 * seconds, 1)


_UNANSWERED: Trial = {"gap_ms": None, "cut_off": False, "unanswered": True}
_IGNORED: Trial = {"hush_ms": None, "stop_ms": None, "yielded": False, "answered": False}
_LOST: Trial = {"kept_floor": False, "talked_through": False}
SCENARIOS = {
    "turns": Scenario(("turn",), _turn, _UNANSWERED, "One turn on a quiet line."),
    "interruptions": Scenario(
        ("interruption",), _interruption, _IGNORED, "The caller breaks into a long reply."
    ),
    "backchannels": Scenario(
        ("backchannel",), _harmless_sound, _LOST, "The caller agrees during a long reply."
    ),
    "sounds": Scenario(
        ("sound",), _harmless_sound, _LOST, "A sound that is not speech, during a long reply."
    ),
    "echo": Scenario((), _echo, {"kept_floor": False}, "A long reply comes back 15 dB down and 200 ms late."),
    "noise": Scenario(("turn", "noise"), _turn, _UNANSWERED, "One turn, with noise 10 dB below the speech."),
    "loss": Scenario(("turn",), _turn, _UNANSWERED, "One turn, with 5% of the caller's packets lost."),
    "jitter": Scenario(
        ("turn",), _turn, _UNANSWERED, "One turn, with 3% loss and 0 to 40 ms of delay each way."
    ),
    "calls": Scenario(("turn",), _turn, _UNANSWERED, "One turn, while other calls go on."),
}
