"""Gets something done: finds the right form or button, uses it, and reads what the page says to that."""

import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import urlsplit

from voice_server.computer.actions import Action
from voice_server.computer.browsing.stakes import control_is_risky
from voice_server.computer.logbook import Logbook
from voice_server.computer.minds.forms import Form, filling, forms_on
from voice_server.computer.minds.moves import Ask, Done, GiveUp, Move, Plan
from voice_server.computer.minds.relevance import keywords
from voice_server.computer.minds.request import Request
from voice_server.computer.screen import Item, Screen
from voice_server.tasks.driver_context import DriverContext

CANDIDATES, CLEAR_LEAD, FORM_BONUS, LEAST_FOR_EFFECT, MOST_CLICKS = 4, 0.08, 0.15, 0.3, 8
CHOOSE = "Pick what to click on a web page for this request."
FAILED = re.compile(
    r"\b(error|sorry|invalid|failed|required|cannot|could not|unable|sold out|correct the)\b", re.I
)
WORKED = re.compile(
    r"\b(thank|success|confirmed|received|sent|saved|done|booked|reserved|has been|have been|you are)", re.I
)
# An embedding finds "add" and "delete" much alike.
PURPOSES = {
    "add": re.compile(r"\b(add|create|new)\b", re.IGNORECASE),
    "change": re.compile(r"\b(change|edit|rename|update|set)\b", re.IGNORECASE),
    "delete": re.compile(r"\b(delete|remove|erase)\b", re.IGNORECASE),
}
NAMED_BONUS = 0.2
CONFIRMING = re.compile(r"\W*(yes|confirm|pay|place|finish|complete|continue|next)\b", re.IGNORECASE)


class Errand:
    def __init__(self, driver: DriverContext, request: Request, start: str, avoided: Sequence[str]) -> None:
        self._driver, self._request, self.start = driver, request, start
        self._tried: set[object] = set(avoided)
        self._clicks = self._notes_read = 0
        self._effect_seen: Screen | None = None
        self._begun = self._waited = False

    async def next_move(self, book: Logbook) -> Move:
        if not self._begun:
            self._begun, self._effect_seen = True, book.before_effect
        screen = book.screen
        if book.before_effect and book.before_effect is not self._effect_seen:
            if move := await self._after_effect(book, book.before_effect):
                return move
            self._effect_seen = book.before_effect
        self._notes_read = len(book.notes)
        self._tried.add(screen.url)
        choices = await self._ranked(screen)
        if self._clicks >= MOST_CLICKS or not (choices or screen.url != self.start):
            return GiveUp("I didn't find a way to do it on the site.")
        self._clicks += 1
        if not choices:
            return Plan([Action(do="navigate", text=self.start)])
        choice = await self._choose(choices)
        if isinstance(choice, Form):
            return await self._submit(choice, screen) or await self.next_move(book)
        self._tried.add(choice.url or choice.words)
        return Plan([Action(do="click", on=screen.number_of(choice))])

    async def _after_effect(self, book: Logbook, before: Screen) -> Move | None:
        """None if there is more to do."""
        news = book.screen.news_since(before)
        lines = [item.name for item in news if item.is_text]
        lines += [note.text for note in book.notes[self._notes_read :] if note.is_evidence]
        says = self._driver.language.phrase
        if failure := next(filter(FAILED.search, lines), None):
            return GiveUp(says("page_says", text=failure))
        if onward := [item for item in news if item.role == "button" and CONFIRMING.match(item.name)]:
            if any(item.is_field for item in news):
                return None
            self._effect_seen = before
            return Plan([Action(do="click", on=book.screen.number_of(onward[0]))])
        if not lines:
            self._waited, again = True, self._waited
            return GiveUp("The page did not confirm it.") if again else Plan([Action(do="wait")])
        headings = {item.name for item in news if item.role == "heading"}
        lines = [line for line in lines if line not in headings or WORKED.search(line)] or lines
        found = await self._request.scores(lines)
        _, best = max(
            (score + bool(WORKED.search(line)), line) for score, line in zip(found, lines, strict=True)
        )
        return Done(says("page_says", text=best), best)

    async def _ranked(self, screen: Screen) -> list[tuple[float, Form | Item]]:
        forms = forms_on(screen)
        taken = {form.button for form in forms}
        for before, item in pairwise(screen.items):  # such as "Save and add another"
            if before in taken and "submits" in item.states:
                taken.add(item)
        choices: list[Form | Item] = [
            form for form in forms if not form.is_search and form.key not in self._tried
        ]
        choices += [
            item
            for item in screen.items
            if not (item.is_text or item.is_field or item in taken or "disabled" in item.states)
            and self._tried.isdisjoint((item.url, item.words, item.name))
        ]
        choices = [choice for choice in choices if self._serves_the_purpose(choice)]
        found = await self._request.scores([_described(choice, screen) for choice in choices])
        ranked = []
        for score, choice in zip(found, choices, strict=True):
            is_form = isinstance(choice, Form)
            onward = (
                isinstance(choice, Item) and self._clicks and CONFIRMING.match(choice.name) and not choice.url
            )
            score += FORM_BONUS * (is_form and bool(self._clicks)) + LEAST_FOR_EFFECT * bool(onward)
            named = isinstance(choice, Item) and keywords(choice.name)
            score += NAMED_BONUS * bool(named and named <= keywords(self._request.text))
            if score >= LEAST_FOR_EFFECT or not (isinstance(choice, Form) or control_is_risky(choice)):
                ranked.append((score, choice))
        return sorted(ranked, key=lambda pair: -pair[0])

    def _serves_the_purpose(self, choice: Form | Item) -> bool:
        """A link to change something may well lead to deleting it, and a form to change it does not."""
        words = (
            f"{choice.fields[0].context} {choice.button and choice.button.name}"
            if isinstance(choice, Form)
            else choice.name
        )
        wanted, offered = (
            {name for name, verbs in PURPOSES.items() if verbs.search(text)}
            for text in (self._request.text, words)
        )
        if isinstance(choice, Form) and wanted == {"delete"}:
            return "delete" in offered
        if isinstance(choice, Item) and offered == {"change"} and wanted != {"add"}:
            return True
        return bool(offered & wanted) or not offered or not (wanted or "delete" in offered)

    async def _choose(self, ranked: list[tuple[float, Form | Item]]) -> Form | Item:
        near = {
            each.words[:90]: each for score, each in ranked[:CANDIDATES] if score > ranked[0][0] - CLEAR_LEAD
        }
        if len(near) == 1:
            return ranked[0][1]
        text = "\n".join([*(f"- {words}" for words in near), f"Request: {self._request.text}"])
        schema = {"type": "object", "properties": {"click": {"enum": [*near]}}, "required": ["click"]}
        return near.get((await self._driver.judge(CHOOSE, text, schema))["click"], ranked[0][1])

    async def _submit(self, form: Form, screen: Screen) -> Move | None:
        move = await filling(form, screen, self._request, self._driver)
        if isinstance(move, Ask):
            return move
        self._tried.add(form.key)
        if not move.actions and not any(field.value for field in form.fields):
            return None
        if form.button:
            return Plan([*move.actions, Action(do="click", on=screen.number_of(form.button))])
        return move


def _described(choice: Form | Item, screen: Screen) -> str:
    if isinstance(choice, Form):
        return f"{screen.title} {choice.words} {' '.join(o for f in choice.fields for o in f.options[:10])}"
    return f"{choice.words} {urlsplit(choice.url).path.replace('/', ' ')}"
