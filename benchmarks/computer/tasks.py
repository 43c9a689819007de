"""python -m benchmarks.computer.tasks [SET] [WORDS]: run the cases on the configured reasoner.

SET is tuning, held-out, reworded or all. WORDS picks the requests that hold them. The caller says yes to
every question, so a wrong change fails its case.
"""

import asyncio
import re
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import mean, median

from voice_server.computer import browser
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE

from ..latency.clips import synthesised
from ..latency.figures import _share_figure
from . import moving
from .cases import HELD_OUT, REWORDED, TUNING, Case, Spoken
from .django_admin import SECRETS, serving_admin, state_of
from .running import RecordingAudience, started
from .sites import serving

SETS = {"tuning": TUNING, "held-out": HELD_OUT, "reworded": REWORDED, "all": [*REWORDED, *TUNING, *HELD_OUT]}


@dataclass(frozen=True)
class Outcome:
    """The result and cost of one case."""

    case: Case
    watching: bool
    succeeded: bool
    steps: int
    tokens: int
    seconds: float


async def attempt(case: Case, engines: Engines, settings: Settings, *, watching: bool) -> Outcome:
    pages, audience = case.site, RecordingAudience(lambda _: True)
    if isinstance(pages, Spoken):
        clips = await synthesised([pages.message], settings)
        pages = moving.spoken(pages.title, pages.button, clips[pages.message].audio, RATE)
    with ExitStack() as stack:
        if pages is None:
            url, database = stack.enter_context(serving_admin())
            before = state_of(database)
        else:
            url = (site := stack.enter_context(serving(pages))).url
        tool = browser(url, secrets=SECRETS if pages is None else {}, watching=watching)
        began = time.perf_counter()
        async with started(case.request, tool, audience, engines, settings) as task:
            if case.correction:
                while not (audience.of("screen_step") or task.ended.is_set()):
                    await asyncio.sleep(0.02)
                task.interrupt(case.correction)
            await task.ended.wait()
        seconds = time.perf_counter() - began
        if pages is None:
            is_as_asked = before ^ state_of(database) == set(case.rows)
        else:
            is_as_asked = site.posts == ([case.post] if case.post else [])
    succeeded = (
        task.record.status == case.status and is_as_asked and bool(re.search(case.answer, task.record.result))
    )
    steps = [
        f"{step.text}{' (refused)' * (step.outcome == 'refused')}" for step in audience.of("screen_step")
    ]
    tokens = sum(each.prompt_tokens + each.output_tokens for each in audience.of("reasoned"))
    verdict = "ok  " if succeeded else "FAIL"
    print(f"{verdict} {seconds:3.0f} s  {case.request}{' (not watching)' * (not watching)}")
    print(f"     {'; '.join(steps)}\n     {task.record.status}: {task.record.result}", flush=True)
    return Outcome(case, watching, succeeded, len(steps), tokens, seconds)


def report(outcomes: list[Outcome]) -> None:
    groups = {
        "still": (still := [each for each in outcomes if each.case.kind != "moving"]),
        "  tuning": [each for each in still if each.case in TUNING],
        "  held out": [each for each in still if each.case in HELD_OUT],
        "  reworded": [each for each in still if each.case in REWORDED],
        "  questions": [each for each in still if each.case.kind != "form"],
        "  forms": [each for each in still if each.case.kind == "form"],
        "  on Django": [each for each in outcomes if each.case.site is None],
        "moving, watching": [each for each in outcomes if each.case.kind == "moving" and each.watching],
        "moving, not watching": [each for each in outcomes if not each.watching],
    }
    print(f"{'':22}{'done':>7}{'95% Wilson':>14}{'steps':>7}{'tokens':>8}{'p50 s':>7}")
    for name, group in groups.items():
        if group:
            figure = _share_figure(done := sum(each.succeeded for each in group), len(group))
            low, high = figure["low"], figure["high"]
            steps, tokens = mean(each.steps for each in group), mean(each.tokens for each in group)
            shares = f"{f'{done}/{len(group)}':>7}{f'{low:.0f} to {high:.0f}%':>14}"
            print(f"{name:22}{shares}{steps:7.1f}{tokens:8.0f}{median(each.seconds for each in group):7.0f}")


async def main(chosen: str = "all", words: str = "") -> None:
    (engines := Engines.for_tasks(settings := Settings())).fetch(with_reasoner=True)
    async with engines.running():
        await engines.late_reasoner(settings)
        outcomes = [
            await attempt(case, engines, settings, watching=watching)
            for case in SETS[chosen]
            for watching in (True, False)[: 1 + (case.kind == "moving")]
            if re.search(words, case.request)
        ]
    report(outcomes)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
