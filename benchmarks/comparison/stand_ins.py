"""Serves the scripted chat model, recogniser and synthesiser together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..latency.calls import Target
from ..latency.scripted_chat import ScriptedChat
from ..latency.servers import scripted_model
from .recogniser_endpoint import scripted_recogniser
from .scripted_recogniser import Utterances
from .scripted_synthesiser import scripted_synthesiser


@dataclass(frozen=True)
class StandIns:
    """The running stand-ins: what directs them, and their base URLs."""

    chat: ScriptedChat
    utterances: Utterances
    chat_url: str
    recogniser_url: str
    synthesiser_url: str

    def target(self, url: str) -> Target:
        """Return the target for a server at `url` that uses them."""
        return Target(url, chat=self.chat, on_say=self.utterances.add)


@contextmanager
def stand_ins(ports: tuple[int, int, int] = (0, 0, 0)) -> Iterator[StandIns]:
    """Serve the chat model, the recogniser and the synthesiser on `ports`, where 0 picks a free one."""
    chat, utterances = ScriptedChat(), Utterances()
    with (
        scripted_model(ports[0], chat) as chat_url,
        scripted_recogniser(ports[1], utterances) as recogniser_url,
        scripted_synthesiser(ports[2]) as synthesiser_url,
    ):
        yield StandIns(chat, utterances, chat_url, recogniser_url, synthesiser_url)
