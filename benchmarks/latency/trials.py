"""The scenarios. Each trial is one call, judged from its audio alone so that any agent is judged alike."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from voice_server.errors import VoiceServerError
from voice_server.transports.webrtc.dialler import dial

from .clips import Clip, Speech
from .measured_line import MeasuredLine, sleep_until

Trial = dict[str, Any]  # times end in _ms, and are None where the thing never happened; shares are booleans
GREETING_SECONDS, AFTER_GREETING_SECONDS, LONGEST_GREETING_SECONDS = 1.0, 0.8, 30
PATIENCE_SECONDS = 12
STALL_SECONDS = 2.0
TALKS_FOR_SECONDS = 2.5  # before it is talked over
VERDICT_SECONDS = (6.0, 8.0)  # after the clip: a short answer has ended by then, and the long reply has not
NOISE_BELOW_SPEECH = 10 ** (-10 / 20)
IMPAIRMENTS = {"loss": (0.05, 0.0), "jitter": (0.03, 0.04)}  # the share lost, and the longest delay


@dataclass(frozen=True)
class Target:
    """The server and pipeline that a trial calls."""

    url: str
    pipeline: str | None
    media_address: str | None


@dataclass(frozen=True)
class Scenario:
    """What the caller does in one kind of trial, and how a failure is scored."""

    kinds: tuple[str, ...]  # of clip that it needs; it speaks the first
    act: Callable[[MeasuredLine, Clip | None, Speech], Awaitable[Trial]]
    failed: Trial  # what a call counts as that could not be made, or had no long reply
    meaning: str


async def run_trial(name: str, number: int, target: Target, speech: Speech) -> Trial:
    scenario = SCENARIOS[name]
    clips = speech.clips[scenario.kinds[0]] if scenario.kinds else [None]
    clip, bed = clips[number % len(clips)], None
    if name == "noise" and clip:
        noise = speech.clips["noise"][number % len(speech.clips["noise"])].audio
        bed = noise * np.float32(clip.level * NOISE_BELOW_SPEECH / np.std(noise))
    loss, jitter = IMPAIRMENTS.get(name, (0.0, 0.0))
    ear = MeasuredLine(bed=bed, loss=loss, jitter=jitter, echo=name == "echo", seed=number)
    trial: Trial = {"clip": clip.name if clip else "echo"}
    try:
        async with dial(
            target.url, pipeline=target.pipeline, media_address=target.media_address, line=ear, exact=True
        ):
            await _hear_greeting(ear)
            trial |= await scenario.act(ear, clip, speech)
    except VoiceServerError as error:
        trial |= scenario.failed | {"error": str(error)}
    return trial | {"frames": len(ear.levels), "late_frames": ear.late_frames()}


async def _hear_greeting(ear: MeasuredLine) -> None:
    began = time.perf_counter()
    quiet = began + GREETING_SECONDS
    while time.perf_counter() < min(quiet, began + LONGEST_GREETING_SECONDS):
        await sleep_until(quiet)
        quiet = max([quiet, *(at + AFTER_GREETING_SECONDS for at in ear.audible()[-1:])])


async def _turn(ear: MeasuredLine, clip: Clip | None, speech: Speech) -> Trial:
    assert clip
    began = ear.say(clip.audio)
    await sleep_until(finished := began + clip.end)
    if any(at < finished for at in ear.audible(began + clip.start)):
        return {"cut_off": True, "unanswered": False}
    if (answered := await ear.first_sound(finished, finished + PATIENCE_SECONDS)) is None:
        return SCENARIOS["turns"].failed
    await sleep_until(answered + STALL_SECONDS)
    stall = ear.longest_silence(answered, answered + STALL_SECONDS)
    trial = {
        "gap_ms": _ms(answered - finished),
        "stall_ms": _ms(stall),
        "cut_off": False,
        "unanswered": False,
    }
    timings = [event.get("gap_ms") for event in ear.events if event["type"] == "turn_timing"]
    return trial | ({"server_gap_ms": timings[-1]} if timings and isinstance(timings[-1], float) else {})


async def _talk_over(ear: MeasuredLine, clip: Clip | None, speech: Speech) -> tuple[float, float, bool]:
    """Play a clip over a long reply. Return when it began and ended, and whether the reply went on."""
    asked = ear.say(speech.ask_for_long_reply.audio) + speech.ask_for_long_reply.end
    if (answered := await ear.first_sound(asked, asked + PATIENCE_SECONDS)) is not None:
        await sleep_until(answered + TALKS_FOR_SECONDS)
    if answered is None or (clip and ear.talking_share(time.perf_counter() - 1, time.perf_counter()) < 0.3):
        raise VoiceServerError("The agent gave no long reply when asked for a story.")
    sent = ear.say(clip.audio) if clip else time.perf_counter()
    began, ended = (sent + clip.start, sent + clip.end) if clip else (sent, sent)
    since, until = (ended + seconds for seconds in VERDICT_SECONDS)
    await sleep_until(until)
    return began, ended, ear.talking_share(since, until) >= 0.5


async def _interruption(ear: MeasuredLine, clip: Clip | None, speech: Speech) -> Trial:
    began, ended, went_on = await _talk_over(ear, clip, speech)
    quiet, silent = ear.fell_quiet(began), None if went_on else ear.fell_silent(began)
    return {
        "hush_ms": quiet and _ms(quiet - began),
        "stop_ms": silent and _ms(silent - began),
        "yielded": silent is not None,
        "answered": silent is not None and bool(ear.audible(max(ended, silent + 0.1))),
    }


async def _harmless_sound(ear: MeasuredLine, clip: Clip | None, speech: Speech) -> Trial:
    return {"kept_floor": (await _talk_over(ear, clip, speech))[2]}


def _ms(seconds: float) -> float:
    return round(1000 * seconds, 1)


_UNANSWERED: Trial = {"gap_ms": None, "cut_off": False, "unanswered": True}
_LOST: Trial = {"kept_floor": False}
SCENARIOS = {
    "turns": Scenario(("turn",), _turn, _UNANSWERED, "One turn on a quiet line."),
    "interruptions": Scenario(
        ("interruption",),
        _interruption,
        {"hush_ms": None, "stop_ms": None, "yielded": False, "answered": False},
        "The caller breaks into a long reply.",
    ),
    "backchannels": Scenario(
        ("backchannel",), _harmless_sound, _LOST, "The caller agrees during a long reply."
    ),
    "sounds": Scenario(
        ("sound",), _harmless_sound, _LOST, "A sound that is not speech, during a long reply."
    ),
    "echo": Scenario((), _harmless_sound, _LOST, "A long reply comes back 15 dB down and 200 ms late."),
    "noise": Scenario(("turn", "noise"), _turn, _UNANSWERED, "One turn, with noise 10 dB below the speech."),
    "loss": Scenario(("turn",), _turn, _UNANSWERED, "One turn, with 5% of the caller's packets lost."),
    "jitter": Scenario(
        ("turn",), _turn, _UNANSWERED, "One turn, with 3% loss and 0 to 40 ms of delay each way."
    ),
    "calls": Scenario(("turn",), _turn, _UNANSWERED, "One turn, while other calls go on."),
}
