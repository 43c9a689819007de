"""Takes every action the same way: resolve, check, get consent, perform, and look again."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from voice_server.computer.actions import Action, ResolvedAction, Surface, Where
from voice_server.computer.grounding import Grounding, locate
from voice_server.computer.guardrail import ActionGuardrail
from voice_server.computer.pictures import changed_share
from voice_server.computer.run_log import RunLog
from voice_server.computer.screen import SIZE, Item, Point, Refused, Screen
from voice_server.computer.watching import Watcher
from voice_server.tools.threads import in_thread
from voice_server.tools.wording import Unsayable

OpenSurface = Callable[[ActionGuardrail, Watcher], AbstractAsyncContextManager[Surface]]
MOST_CHANGE_AT_A_POINT = 0.1
CHANGE_CHARACTERS = 300
MOST_ACTIONS = 200


@dataclass
class ActionExecutor:
    """The only way to act on a surface. It records each action and its result in the run's log."""

    surface: Surface
    guardrail: ActionGuardrail
    watcher: Watcher
    log: RunLog
    vision: bool
    grounding: Grounding | None

    async def look(self) -> None:
        """Read the screen and the watcher's notes into the log."""
        screen = await self._screen()
        notes = await self.watcher.take_notes(on_screen=[*self.log.screen.texts, *screen.texts])
        self.log.see(screen, notes)

    async def take(self, action: Action, seen: Screen) -> bool:
        """Take an action, and return whether the page then shows the words that it expects.

        Numbers and points mean what they did on `seen`. Raise `Refused` if the action is not taken or
        fails.
        """
        log, guardrail, step = self.log, self.guardrail, action.do.capitalize()
        before, effects = log.screen, guardrail.effects
        try:
            resolved = ResolvedAction(
                action, await self._find(action.on, seen), await self._find(action.to, seen)
            )
            step = resolved.step[0].upper() + resolved.step[1:]
            await self._do(resolved, before if isinstance(action.on, str) else seen)
        except Refused as refusal:
            log.lines.append(f"{step}: refused. {refusal}")
            guardrail.driver.report(step, "refused")
            await self.look()
            raise
        finally:
            if guardrail.effects > effects:
                log.note_effect()
        log.done.append(resolved)
        line = len(log.lines)
        await self.look()
        there = " ".join([log.screen.url, log.screen.title, *log.screen.texts, *log.lines[line:]])
        matches = action.expect.lower() in there.lower()
        surprise = "" if matches else f" Expected {action.expect!r}, which is not there."
        log.lines.insert(line, f"{step}: {_change(before, log.screen)}{surprise}")
        guardrail.driver.report(step, "done" if matches else "unexpected")
        return matches

    async def _do(self, resolved: ResolvedAction, seen: Screen) -> None:
        if len(self.log.done) >= MOST_ACTIONS:
            raise Refused(f"A task may take {MOST_ACTIONS} actions.")
        resolved.check()
        await self._verify(resolved, seen)
        question = await self._question_for(resolved)

        async def job() -> None:
            if question:  # the page has had time to change
                await self._verify(resolved, seen)
                if await self._question_for(resolved) != question:
                    raise Refused("The page changed while the caller was asked.")
            await self.surface.do(resolved, question)

        await self.guardrail.perform(resolved.action.do, resolved.step, job, question)

    async def _question_for(self, resolved: ResolvedAction) -> str:
        try:
            return await self.surface.question_for(resolved)
        except Unsayable as cause:
            raise self.guardrail.refuse_unsayable(cause) from None

    async def _find(self, where: Where | None, seen: Screen) -> Item | Point | None:
        """Resolve a number, name, description or point to an element or a point."""
        if where is None:
            return None
        if isinstance(where, list):
            if not self.vision or not all(0 <= at < most for at, most in zip(where, SIZE, strict=True)):
                raise Refused("That point is not on the screenshot." if self.vision else "Give a number.")
            return where[0], where[1]
        now, name = self.log.screen, str(where).strip().lower()
        named = [item for item in now.items if not item.is_text and item.name.lower() == name]
        if isinstance(where, int) or (name.isdecimal() and not named):
            if not 0 < int(name) <= len(seen.items):
                raise Refused(f"There is no element {where}.")
            return seen.items[int(name) - 1]
        if len(named) == 1:
            return named[0]
        if self.grounding and now.picture:
            return await locate(self.grounding, where, now.picture)
        raise Refused(f"{len(named)} elements are named {where!r}. Give a number.")

    async def _verify(self, resolved: ResolvedAction, seen: Screen) -> None:
        """Raise `Refused` if the action's target has changed since `seen`."""
        places = [place for place in (resolved.on, resolved.to) if place]
        now = await self._screen() if places else seen
        for place in places:
            if now.url != seen.url or not await _is_unchanged(place, seen, now):
                raise Refused("It has changed since it was seen.")

    async def _screen(self) -> Screen:
        return await self.surface.look(picture=self.vision or bool(self.grounding))


async def _is_unchanged(place: Item | Point, seen: Screen, now: Screen) -> bool:
    if isinstance(place, Item):
        return any((item.ref, item.meaning) == (place.ref, place.meaning) for item in now.items)
    if not (seen.picture and now.picture):
        return False
    share = await in_thread(lambda: changed_share(seen.picture, now.picture, near=place))
    return share <= MOST_CHANGE_AT_A_POINT


def _change(before: Screen, after: Screen) -> str:
    """Describe for the log what an action changed."""
    if after.trouble:
        return after.trouble
    new = "; ".join(
        " ".join([item.name, item.value, *item.states]).strip() for item in after.new_items_since(before)
    )
    if after.url != before.url:
        return f"now on {after.title[:80]!r}. {new[:CHANGE_CHARACTERS]}"
    if new:
        return f"new: {new[:CHANGE_CHARACTERS]}"
    same = after.texts == before.texts and after.picture == before.picture
    return "nothing changed." if same else "no new text."
