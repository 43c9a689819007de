"""Answers a question from a site."""

import re
from collections.abc import Sequence
from urllib.parse import urldefrag, urlsplit

from voice_server.computer.actions import Action
from voice_server.computer.browsing.risk import control_is_risky
from voice_server.computer.planner import Done, GiveUp, Move, Plan, keywords
from voice_server.computer.run_log import RunLog
from voice_server.computer.screen import Item
from voice_server.computer.small_planner.forms import plan_search
from voice_server.computer.small_planner.request import Request
from voice_server.tasks.driver_context import DriverContext

SURE, PLAUSIBLE = 0.62, 0.36  # scores of the best line: enough to stop reading, and to answer at all
LEAST_OPENED, MOST_OPENED, MOST_WAITS, WAIT_SECONDS = 3, 10, 5, "3"
MOST_LINES, MARGIN = 4, 0.2
INHERITED = 0.4  # the share of a page's score that its links inherit
EXACT = re.compile(r"[\w.:@-]*[\d@][\w.:@-]*\w|\d")  # numbers, codes and addresses
ANSWER = "Answer the question in one short sentence, using only the notes."
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


class Lookup:
    """The strategy for a question: open the likeliest pages, and answer from their best lines.

    Opening a page is far cheaper than asking the model, so it reads widely and asks once.
    """

    def __init__(self, driver: DriverContext, request: Request, start: str, avoided: Sequence[str]) -> None:
        self._driver, self.request, self.start, self._avoided = driver, request, start, avoided
        self._lines: dict[str, str] = {}  # each with its page and heading, and as it stands
        self._candidates: dict[str, tuple[float, str, Item]] = {}  # by address or name: score, page, control
        self._tried = {start}
        self._followed_score = 0.0
        self._opened = self._waits = self._notes_read = 0
        self._pressed = self._searched = False
        self._likeliest = 0.0, start

    async def next_move(self, log: RunLog) -> Move:
        new = await self._read_page(log)
        found = await self.request.scores(lines := list(self._lines))
        best = sorted(zip(found, lines, strict=True), reverse=True)[:MOST_LINES]
        score, candidate = best[0][0] if best else 0.0, self._best_candidate(log)
        waited = bool(log.done) and log.done[-1].action.do == "wait"
        if self._pressed or (waited and new and self._waits < MOST_WAITS):
            self._pressed = False
            return self._wait()
        unsure = score < SURE
        if (
            unsure
            and self._opened >= LEAST_OPENED
            and not self._searched
            and (plan := plan_search(log.screen, self.request))
        ):
            self._searched = True
            return plan
        if candidate and (
            self._opened < (MOST_OPENED if unsure else LEAST_OPENED) or self._candidates[candidate][0] > score
        ):
            return self._follow(candidate, log)
        if not self._waits and (unsure or log.notes):  # it may yet come by
            if log.screen.url == self._likeliest[1]:
                return self._wait()
            return Plan([Action(do="navigate", text=self._likeliest[1]), *self._wait().actions])
        if score < PLAUSIBLE:
            return GiveUp("I didn't find it on the site.")
        return await self._answer([line for each, line in best if each > score - MARGIN])

    async def _read_page(self, log: RunLog) -> bool:
        """Collect the page's lines and score its controls. Return whether any line was new."""
        screen, known = log.screen, len(self._lines)
        self._tried.add(urldefrag(screen.url).url)
        title = re.split(r" [|·–—-] ", screen.title)[0]
        for item in screen.items:
            if item.role == "text" and not item.name.endswith("?"):
                self._lines[item.words if title in item.words else f"{title}, {item.words}"] = item.name
            elif item.is_field and item.value:
                self._lines[f"{title}, {item.words} {item.value}"] = item.name
        for note in log.notes[self._notes_read :]:
            if note.is_evidence:
                self._lines[f"{title}: {note.text}"] = note.text
        self._notes_read = len(log.notes)
        controls = [item for item in screen.items if self._may_follow(item)]
        described = [f"{item.words} {urlsplit(item.url).path.replace('/', ' ')}" for item in controls]
        *scores, own = await self.request.scores([*described, " ".join(screen.texts[:40])])
        self._likeliest = max(self._likeliest, (own, screen.url))
        for item, score in zip(controls, scores, strict=True):
            self._candidates.setdefault(
                _key(item), (score + INHERITED * self._followed_score * own, screen.url, item)
            )
        return len(self._lines) > known

    def _may_follow(self, item: Item) -> bool:
        """Return whether the control can be used just to read on. A question must not submit a form."""
        usable = not (
            item.is_text or item.is_field or "disabled" in item.states or item.name in self._avoided
        )
        return (
            usable
            and "submits" not in item.states
            and not control_is_risky(item)
            and not re.search(r"(log|sign) ?out|search", item.name.lower())
        )

    def _best_candidate(self, log: RunLog) -> str | None:
        untried = [key for key in self._candidates if key not in self._tried]
        if not untried or self._opened >= MOST_OPENED:
            return None
        return max(untried, key=lambda key: self._candidates[key][0])

    def _follow(self, key: str, log: RunLog) -> Plan:
        self._followed_score, page, item = self._candidates[key]
        here = [each for each in log.screen.items if not each.is_text and _key(each) == key]
        if not here and not item.url and page != log.screen.url:
            return Plan([Action(do="navigate", text=page)])
        self._tried.add(key)
        self._opened, self._pressed = self._opened + 1, not item.url
        if here:
            return Plan([Action(do="click", on=log.screen.number_of(here[0]))])
        return Plan([Action(do="navigate", text=item.url or page)])

    def _wait(self) -> Plan:
        self._waits += 1
        return Plan([Action(do="wait", text=WAIT_SECONDS)])

    async def _answer(self, lines: list[str]) -> Move:
        """Have the model answer from the lines. Quote the best line instead if it makes something up."""
        notes = "\n".join(f"- {line}" for line in lines)
        text = f"Notes:\n{notes}\n\nQuestion: {self.request.text}"
        answer = str((await self._driver.judge(ANSWER, text, SCHEMA))["answer"]).strip()
        own = keywords(answer) - keywords(self.request.text)
        source = max(lines, key=lambda line: len(own & keywords(line)))
        made_up = own - keywords(source)
        known = f"{source} {self.request.text}".lower()
        wrong = any(exact not in known for exact in EXACT.findall(answer.lower()))
        if not own or wrong or len(made_up) > len(own) / 3:
            source = lines[0]
            answer = self._driver.language.phrase("page_says", text=source)
        return Done(answer, self._lines[source])


def _key(item: Item) -> str:
    return urldefrag(item.url).url or item.words
