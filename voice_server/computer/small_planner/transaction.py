"""Gets something done on a site."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from voice_server.computer.actions import Action
from voice_server.computer.browsing.risk import control_is_risky
from voice_server.computer.planner import Ask, Done, GiveUp, Move, Plan, keywords
from voice_server.computer.run_log import RunLog
from voice_server.computer.screen import Item, Screen
from voice_server.computer.small_planner.forms import Form, forms_on, plan_filling
from voice_server.computer.small_planner.request import Request
from voice_server.tasks.driver_context import DriverContext

CANDIDATES, CLEAR_LEAD, FORM_BONUS, LEAST_FOR_EFFECT, MOST_CLICKS = 4, 0.08, 0.15, 0.3, 8
CHOOSE = "Pick what to click on a web page for this request."
JUDGE_REPLY = "A form was sent. From the page's reply, say whether it {} or failed."
NAMED_BONUS = 0.2
FIRST_LINES, RELEVANT_LINES = 3, 2  # of a page's reply, that the model reads
CONFIRMING = re.compile(r"\W*(yes|confirm|pay|place|finish|complete|continue|next)\b", re.IGNORECASE)


class Transaction:
    """The strategy for an order: find the form or button, use it, and read the page's reply."""

    def __init__(self, driver: DriverContext, request: Request, start: str, avoided: Sequence[str]) -> None:
        self._driver, self.request, self.start = driver, request, start
        self._tried: set[object] = set(avoided)
        self._clicks = self._notes_read = 0
        self._effect_seen: Screen | None = None
        self._begun = self._waited = False

    async def next_move(self, log: RunLog) -> Move:
        if not self._begun:
            self._begun, self._effect_seen = True, log.before_effect
        screen = log.screen
        if log.before_effect and log.before_effect is not self._effect_seen:
            if move := await self._after_effect(log, log.before_effect):
                return move
            self._effect_seen = log.before_effect
        self._notes_read = len(log.notes)
        self._tried.add(screen.url)
        choices = await self._ranked(screen)
        if self._clicks >= MOST_CLICKS or not (choices or screen.url != self.start):
            return GiveUp("I didn't find a way to do it on the site.")
        self._clicks += 1
        if not choices:
            return Plan([Action(do="navigate", text=self.start)])
        choice = await self._choose(choices)
        if isinstance(choice, Form):
            return await self._submit(choice, screen) or await self.next_move(log)
        self._tried.add(choice.url or choice.words)
        return Plan([Action(do="click", on=screen.number_of(choice))])

    async def _after_effect(self, log: RunLog, before: Screen) -> Move | None:
        """Return the move that the page's reply to an action calls for, or None if it is another form."""
        new = log.screen.new_items_since(before)
        lines = [note.text for note in log.notes[self._notes_read :] if note.is_evidence]
        lines += [item.name for item in new if item.is_text]
        onward = [item for item in new if item.role == "button" and CONFIRMING.match(item.name)]
        if not (lines or onward):
            self._waited, again = True, self._waited
            return GiveUp("The page did not confirm it.") if again else Plan([Action(do="wait")])
        says = self._driver.language.phrase
        headings = {item.name for item in new if item.role == "heading"}
        body = [line for line in lines if line not in headings] or lines
        scores = dict(zip(body, await self.request.scores(body), strict=True))
        relevant = sorted(scores, key=lambda line: -scores[line])[:RELEVANT_LINES]
        hoped = "needs another step" if onward else "succeeded"
        if lines and not await self._reply_means(hoped, [*lines[:FIRST_LINES], *relevant]):
            return GiveUp(says("page_says", text=body[0]))
        if not onward:
            return Done(says("page_says", text=relevant[0]), relevant[0])
        if any(item.is_field for item in new):
            return None
        self._effect_seen = before
        return Plan([Action(do="click", on=log.screen.number_of(onward[0]))])

    async def _reply_means(self, hoped: str, lines: Sequence[str]) -> bool:
        """Ask the model whether the page's reply reports the `hoped` outcome, as against a failure."""
        properties = {"outcome": {"enum": [hoped, "failed"]}}
        schema = {"type": "object", "properties": properties, "required": ["outcome"]}
        reply = "\n".join(dict.fromkeys(lines))
        verdict = await self._driver.judge(JUDGE_REPLY.format(hoped), f"Reply: {reply}", schema)
        return bool(verdict.get("outcome") == hoped)

    async def _ranked(self, screen: Screen) -> list[tuple[float, Form | Item]]:
        """Return the untried forms and controls with their scores, best first."""
        forms = forms_on(screen)
        taken = {form.button for form in forms}
        choices: list[Form | Item] = [
            form for form in forms if not form.is_search and form.key not in self._tried
        ]
        choices += [
            item
            for item in screen.items
            if not (item.is_text or item.is_field or item in taken or "disabled" in item.states)
            and self._tried.isdisjoint((item.url, item.words, item.name))
        ]
        found = await self.request.scores([_described(choice, screen) for choice in choices])
        ranked = []
        for score, choice in zip(found, choices, strict=True):
            is_form = isinstance(choice, Form)
            onward = (
                isinstance(choice, Item) and self._clicks and CONFIRMING.match(choice.name) and not choice.url
            )
            score += FORM_BONUS * (is_form and bool(self._clicks)) + LEAST_FOR_EFFECT * bool(onward)
            named = isinstance(choice, Item) and keywords(choice.name)
            score += NAMED_BONUS * bool(named and named <= keywords(self.request.text))
            if score >= LEAST_FOR_EFFECT or not (isinstance(choice, Form) or control_is_risky(choice)):
                ranked.append((score, choice))
        return sorted(ranked, key=lambda pair: -pair[0])

    async def _choose(self, ranked: list[tuple[float, Form | Item]]) -> Form | Item:
        """Return the best choice, asking the model if several score about the same."""
        near = {
            each.words[:90]: each for score, each in ranked[:CANDIDATES] if score > ranked[0][0] - CLEAR_LEAD
        }
        if len(near) == 1:
            return ranked[0][1]
        text = "\n".join([*(f"- {words}" for words in near), f"Request: {self.request.text}"])
        schema = {"type": "object", "properties": {"click": {"enum": [*near]}}, "required": ["click"]}
        return near.get((await self._driver.judge(CHOOSE, text, schema))["click"], ranked[0][1])

    async def _submit(self, form: Form, screen: Screen) -> Move | None:
        """Return the move that fills in and sends the form, or None if there is nothing to send."""
        move = await plan_filling(form, screen, self.request, self._driver)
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
