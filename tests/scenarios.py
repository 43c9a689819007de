"""Shared by the tests that hold a conversation on the virtual clock."""

import functools

import numpy as np

from voice_server import Agent
from voice_server.testing import run

AGENT = Agent("Be brief.")
STORY = (
    "The train leaves early. It follows the river north, and climbs over the ridge. "
    "Then it rolls down among farms. Dinner is served before the harbour comes into view."
)
ALL_PIPELINES = ("cascade", "streaming", "duplex")


def virtual(test):
    @functools.wraps(test)
    def on_the_virtual_clock(*args, **kwargs):
        run(test(*args, **kwargs))

    return on_the_virtual_clock


def turns(caller):
    return [message["content"] for message in caller.history if message["role"] == "user"]


def replies(caller):
    return [message["content"] for message in caller.history if message["role"] == "assistant"]


def states(caller):
    return [event.state for event in caller.events("floor")]


def loudest(caller, start, end):
    return max(float(np.abs(frame.samples).max()) for frame in caller.frames if start <= frame.at < end)
