"""Places the calls of a scenario, one after another or several at once, and runs its trials in them."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from voice_server.errors import VoiceServerError
from voice_server.transports.webrtc.dialler import dial

from .clips import Clip, Speech
from .measured_line import MeasuredLine, late_frames
from .scripted_chat import ScriptedChat
from .trials import SCENARIOS, Caller, Trial

STAGGER_SECONDS = 0.7
QUIET_SECONDS, LONGEST_TALK_SECONDS = 1.5, 40  # a trial waits out a greeting, or the last turn's reply
NOISE_BELOW_SPEECH = 10 ** (-10 / 20)
IMPAIRMENTS = {"loss": (0.05, 0.0), "jitter": (0.03, 0.04)}  # the share lost, and the longest delay


@dataclass(frozen=True)
class Target:
    """The server and pipeline that are called, and the scripted models behind them."""

    url: str
    pipeline: str | None = None
    media_address: str | None = None
    chat: ScriptedChat | None = None
    on_say: Callable[[Clip, float], None] | None = None  # tells a scripted recogniser what is said when


@dataclass(frozen=True)
class Plan:
    """How many trials of a scenario are run, and how they are spread over calls."""

    scenario: str
    count: int
    at_once: int = 1
    turns_per_call: int = 1


def trial_count(scenario: str, speech: Speech, most: int) -> int:
    """Return the number of trials in which no clip is spoken twice."""
    kinds = SCENARIOS[scenario].kinds
    return min(most, len(speech.clips[kinds[0]])) if kinds else most


async def warm_up(target: Target, speech: Speech) -> bool:
    """Speak one turn that is not scored. Return whether the agent asked the scripted model."""
    trials: list[Trial] = []
    await run_scenario(
        Plan("turns", 1), target, replace(speech, clips={"turn": [speech.opener]}), trials.append
    )
    return bool(trials[0].get("requests"))


async def run_scenario(plan: Plan, target: Target, speech: Speech, on_trial: Callable[[Trial], None]) -> None:
    waiting = deque(range(plan.count))

    async def keep_calling(place: int) -> None:
        await asyncio.sleep(place * STAGGER_SECONDS)
        while waiting:
            await _call(plan, waiting, target, speech, on_trial)

    await asyncio.gather(*map(keep_calling, range(plan.at_once)))


async def _call(
    plan: Plan, waiting: deque[int], target: Target, speech: Speech, on_trial: Callable[[Trial], None]
) -> None:
    """Place one call, and run the next of the `waiting` trials in it."""
    scenario, number = SCENARIOS[plan.scenario], waiting.popleft()
    clips = speech.clips[scenario.kinds[0]] if scenario.kinds else [None]
    clip = clips[number % len(clips)]
    ear = _line(plan.scenario, number, clip, speech)

    def say(clip: Clip) -> float:
        began = ear.say(clip.audio)
        if target.on_say:
            target.on_say(clip, began)
        return began

    def report(outcome: Trial) -> None:
        arrivals = [at for at, _ in ear.levels]
        frames = {"frames": len(arrivals), "late_frames": late_frames(arrivals)}
        on_trial({"clip": clip.name if clip else "echo"} | outcome | frames)

    caller = Caller(ear, say, speech, target.chat, is_alone=plan.at_once == 1)
    try:
        async with dial(
            target.url, pipeline=target.pipeline, media_address=target.media_address, line=ear, exact=True
        ):
            for turn in range(plan.turns_per_call if scenario.is_turn else 1):
                if turn:
                    if not waiting:
                        break
                    clip = clips[waiting.popleft() % len(clips)]
                await ear.wait_for_quiet(QUIET_SECONDS, LONGEST_TALK_SECONDS)
                ear.levels.clear()  # frames that were late while the call was set up are not counted
                report(await scenario.act(caller, clip))
    except VoiceServerError as error:
        report(scenario.failed | {"error": str(error)})


def _line(scenario: str, number: int, clip: Clip | None, speech: Speech) -> MeasuredLine:
    bed = None
    if scenario == "noise" and clip:
        noise = speech.clips["noise"][number % len(speech.clips["noise"])].audio
        bed = noise * np.float32(clip.level * NOISE_BELOW_SPEECH / np.std(noise))
    loss, jitter = IMPAIRMENTS.get(scenario, (0.0, 0.0))
    return MeasuredLine(bed=bed, loss=loss, jitter=jitter, echo=scenario == "echo", seed=number)
