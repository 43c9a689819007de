"""Runs browser tasks in a real Chromium under a scripted model."""

import asyncio
import json
from types import SimpleNamespace

from programs import needs

from benchmarks.computer.running import RecordingAudience, started
from voice_server import computer
from voice_server.computer.browsing import chromium
from voice_server.engines.engines import Engines
from voice_server.settings import Settings
from voice_server.testing import (
    FakeChatModel,
    FakeDetector,
    FakeReasoner,
    FakeRecogniser,
    FakeSynthesiser,
    use,
)

chromium.LOW_PRIORITY = '#!/bin/sh\nexec {} "$@"\n'  # or the other tests would starve it into a time-out
GIVE_UP = use("give_up", reason="That is all.")
HTML = {"Content-Type": "text/html; charset=utf-8"}


def browser(*arguments, **options):
    needs("chromium")
    return computer.browser(*arguments, **options)


def act(*actions):
    return use("act", actions=list(actions))


def do(verb, on=None, text="", **more):
    return {"do": verb, "on": on, "text": text, **more}


def done(evidence, answer="Finished."):
    return use("done", answer=answer, evidence=evidence)


def publish(site, **pages):
    for path, html in pages.items():
        site.pages[f"/{path}".removesuffix("index")] = 200, HTML, html.encode()


def paths(site):
    return [path for path, _, _ in site.requests if path != "/favicon.ico"]


def drive(
    tool, *steps, agrees=lambda _: False, meanwhile=None, verdicts=(), delay=0, request="Do it.", small=False
):
    """Run a task on a tool or a site, and return all that happened.

    `meanwhile` is awaited with the task and its audience.
    """
    model, audience = (
        FakeReasoner([*steps, GIVE_UP], delay, small, verdicts=list(verdicts)),
        RecordingAudience(agrees),
    )
    engines = Engines(FakeDetector(), FakeRecogniser(), FakeChatModel(), FakeSynthesiser(), reasoner=model)
    tool = browser(tool.url) if hasattr(tool, "url") else tool

    async def run():
        async with engines.running(), started(request, tool, audience, engines, Settings()) as task:
            if meanwhile:
                await meanwhile(task, audience)
            await task.ended.wait()
            return task

    task = asyncio.run(run())
    contents = [prompt[-1]["content"] for prompt in model.prompts]
    return SimpleNamespace(
        status=task.record.status,
        result=task.record.result,
        questions=audience.questions,
        steps=[(step.text, step.outcome) for step in audience.of("screen_step")],
        prompts=[each if isinstance(each, str) else each[0]["text"] for each in contents],
        pictures=[
            [] if isinstance(each, str) else [part["image_url"]["url"] for part in each[1:]]
            for each in contents
        ],
        everything=json.dumps(
            [model.prompts, audience.questions, [each.to_json() for each in audience.events]]
        ),
    )


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
