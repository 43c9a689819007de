"""A caller's request, with their corrections worked in."""

import re
from collections.abc import Sequence

from text_to_num import alpha2digit

from voice_server.computer.minds.relevance import scores
from voice_server.engines.protocols import Embedder
from voice_server.tools.threads import in_thread

TAKEN_BACK = re.compile(r",? ?\b(?:not|instead of|rather than) (?:on |for |the |at )?(\w+)", re.IGNORECASE)
LEAD_IN = re.compile(r"\b(no|wait|sorry|actually|instead|make (it|that)|i meant?)\b,?", re.IGNORECASE)
ASKING_FOR = re.compile(r"^((please|can you|could you|find( out)?|look up|check|tell me),? )+", re.IGNORECASE)
DAYS = re.compile(r"\b(mon|tues|wednes|thurs|fri|satur|sun)day\b", re.IGNORECASE)


class Request:
    def __init__(self, said: Sequence[str], embedder: Embedder | None) -> None:
        self._embedder, self.text = embedder, ASKING_FOR.sub("", said[0])
        for correction in said[1:]:
            for word in TAKEN_BACK.findall(correction):
                self.text = re.sub(rf"\b{re.escape(word)}\b", "", self.text, flags=re.IGNORECASE)
            correction = LEAD_IN.sub("", TAKEN_BACK.sub("", correction)).strip(" ,.")
            if (day := DAYS.search(correction)) and DAYS.search(self.text):
                self.text = DAYS.sub(day[0], self.text)
            self.text += f" {correction}."
        self.text = alpha2digit(self.text, "en", threshold=1.5)

    async def scores(self, texts: Sequence[str]) -> list[float]:
        return await in_thread(lambda: scores(self.text, texts, self._embedder))
