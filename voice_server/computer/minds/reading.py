"""Finds a fact. Opening a page is far cheaper than a thought, so it reads widely, and thinks once."""

import re
from collections.abc import Sequence
from urllib.parse import urldefrag, urlsplit

from voice_server.computer.actions import Action
from voice_server.computer.browsing.stakes import control_is_risky
from voice_server.computer.logbook import Logbook
from voice_server.computer.minds.forms import searching
from voice_server.computer.minds.moves import Done, GiveUp, Move, Plan
from voice_server.computer.minds.relevance import keywords
from voice_server.computer.minds.request import Request
from voice_server.computer.screen import Item
from voice_server.tasks.driver_context import DriverContext

SURE, PLAUSIBLE = 0.62, 0.36  # scores of the best line: enough to stop reading, and to answer at all
LEAST_OPENED, MOST_OPENED, MOST_WAITS, WAIT_SECONDS = 3, 10, 5, "3"
CANDIDATES, MARGIN = 4, 0.2
INHERITED = 0.4  # of a page's own promise, by its links
EXACT = re.compile(r"[\w.:@-]*[\d@][\w.:@-]*\w|\d")  # numbers, codes and addresses
ANSWER = "Answer the question in one short sentence, using only the notes."
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


class Reading:
    def __init__(self, driver: DriverContext, request: Request, start: str, avoided: Sequence[str]) -> None:
        self._driver, self._request, self.start, self._avoided = driver, request, start, avoided
        self._lines: dict[str, str] = {}  # each with its page and heading, and as it stands
        self._leads: dict[str, tuple[float, str, Item]] = {}  # by address or name: promise, page, control
        self._tried = {start}
        self._promise = 0.0
        self._opened = self._waits = self._notes_read = 0
        self._pressed = self._searched = False
        self._likeliest = 0.0, start

    async def next_move(self, book: Logbook) -> Move:
        news = await self._take_in(book)
        found = await self._request.scores(lines := list(self._lines))
        best = sorted(zip(found, lines, strict=True), reverse=True)[:CANDIDATES]
        score, lead = best[0][0] if best else 0.0, self._best_lead(book)
        waited = bool(book.done) and book.done[-1].action.do == "wait"
        if self._pressed or (waited and news and self._waits < MOST_WAITS):
            self._pressed = False
            return self._wait()
        unsure = score < SURE
        if (
            unsure
            and self._opened >= LEAST_OPENED
            and not self._searched
            and (plan := searching(book.screen, self._request))
        ):
            self._searched = True
            return plan
        if lead and (
            self._opened < (MOST_OPENED if unsure else LEAST_OPENED) or self._leads[lead][0] > score
        ):
            return self._follow(lead, book)
        if not self._waits and (unsure or book.notes):  # it may yet come by
            if book.screen.url == self._likeliest[1]:
                return self._wait()
            return Plan([Action(do="navigate", text=self._likeliest[1]), *self._wait().actions])
        if score < PLAUSIBLE:
            return GiveUp("I didn't find it on the site.")
        return await self._answer([line for each, line in best if each > score - MARGIN])

    async def _take_in(self, book: Logbook) -> bool:
        screen, known = book.screen, len(self._lines)
        self._tried.add(urldefrag(screen.url).url)
        title = re.split(r" [|·–—-] ", screen.title)[0]
        for item in screen.items:
            if item.role == "text" and not item.name.endswith("?"):
                self._lines[item.words if title in item.words else f"{title}, {item.words}"] = item.name
            elif item.is_field and item.value:
                self._lines[f"{title}, {item.words} {item.value}"] = item.name
        for note in book.notes[self._notes_read :]:
            if note.is_evidence:
                self._lines[f"{title}: {note.text}"] = note.text
        self._notes_read = len(book.notes)
        controls = [item for item in screen.items if self._leads_somewhere(item)]
        described = [f"{item.words} {urlsplit(item.url).path.replace('/', ' ')}" for item in controls]
        *promises, own = await self._request.scores([*described, " ".join(screen.texts[:40])])
        self._likeliest = max(self._likeliest, (own, screen.url))
        for item, promise in zip(controls, promises, strict=True):
            self._leads.setdefault(_key(item), (promise + INHERITED * self._promise * own, screen.url, item))
        return len(self._lines) > known

    def _leads_somewhere(self, item: Item) -> bool:
        usable = not (
            item.is_text or item.is_field or "disabled" in item.states or item.name in self._avoided
        )
        return (
            usable
            and not control_is_risky(item)
            and not re.search(r"(log|sign) ?out|search", item.name.lower())
        )

    def _best_lead(self, book: Logbook) -> str | None:
        untried = [key for key in self._leads if key not in self._tried]
        if not untried or self._opened >= MOST_OPENED:
            return None
        return max(untried, key=lambda key: self._leads[key][0])

    def _follow(self, key: str, book: Logbook) -> Plan:
        self._promise, page, item = self._leads[key]
        here = [each for each in book.screen.items if not each.is_text and _key(each) == key]
        if not here and not item.url and page != book.screen.url:
            return Plan([Action(do="navigate", text=page)])
        self._tried.add(key)
        self._opened, self._pressed = self._opened + 1, not item.url
        if here:
            return Plan([Action(do="click", on=book.screen.number_of(here[0]))])
        return Plan([Action(do="navigate", text=item.url or page)])

    def _wait(self) -> Plan:
        self._waits += 1
        return Plan([Action(do="wait", text=WAIT_SECONDS)])

    async def _answer(self, lines: list[str]) -> Move:
        notes = "\n".join(f"- {line}" for line in lines)
        text = f"Notes:\n{notes}\n\nQuestion: {self._request.text}"
        answer = str((await self._driver.judge(ANSWER, text, SCHEMA))["answer"]).strip()
        own = keywords(answer) - keywords(self._request.text)
        source = max(lines, key=lambda line: len(own & keywords(line)))
        made_up = own - keywords(source)
        known = f"{source} {self._request.text}".lower()
        wrong = any(exact not in known for exact in EXACT.findall(answer.lower()))
        if not own or wrong or len(made_up) > len(own) / 3:
            source = lines[0]
            answer = self._driver.language.phrase("page_says", text=source)
        return Done(answer, self._lines[source])


def _key(item: Item) -> str:
    return urldefrag(item.url).url or item.words
