"""For the embedded model, which reads 30 tokens a second and cannot plan.

The embedder narrows each page to a few candidates, and the model answers one short question about them.
"""

import re
from collections.abc import Sequence

from voice_server.computer.logbook import Logbook
from voice_server.computer.minds.errands import Errand
from voice_server.computer.minds.forms import logging_in
from voice_server.computer.minds.moves import GiveUp, Mind, Move
from voice_server.computer.minds.reading import Reading
from voice_server.computer.minds.request import Request
from voice_server.tasks.driver_context import DriverContext

QUESTION = re.compile(r"^\W*(what|which|who|whose|when|where|why|how|is|are|does|do|did|was|tell me)\b")
DOING = re.compile(
    r"(^|[.,?!] |\b(and|then|please|you|i|to) )(book|buy|order|pay|send|add|create|delete|remove|cancel|"
    r"change|set|rename|update|subscribe|unsubscribe|sign|register|reserve|renew|submit|fill|report|"
    r"request|apply|make|leave|post|write|put|turn|switch|download|donate|join|enrol|enter|message|contact|"
    r"rate|vote|save|click)\b"
)


class SmallMind(Mind):
    def __init__(self, driver: DriverContext, secrets: Sequence[str], avoided: Sequence[str]) -> None:
        """`avoided` are the elements with which earlier attempts began."""
        self._driver, self._secrets, self._avoided = driver, secrets, avoided
        self._way: Reading | Errand | None = None
        self._heard = 0
        self._logged_in = False

    async def decide(self, book: Logbook) -> Move:
        if book.screen.trouble and not book.screen.items and not book.done:
            return GiveUp(book.screen.trouble)
        if not self._logged_in and (plan := logging_in(book.screen, self._secrets)):
            self._logged_in = True
            return plan
        if not self._way or self._heard != len(book.said):
            request = Request(book.said, await self._driver.embedder())
            first = book.said[0].lower()
            start = self._way.start if self._way else book.screen.url
            if DOING.search(first) and not QUESTION.match(first):
                self._way = Errand(self._driver, request, start, self._avoided)
            else:
                self._way = Reading(self._driver, request, start, self._avoided)
            self._heard = len(book.said)
        return await self._way.next_move(book)
