"""The one way that an action is taken: aimed, checked, consented to, done, and looked at again."""

from dataclasses import dataclass

from voice_server.computer.actions import Action, Aimed, Where
from voice_server.computer.grounding import Grounding, locate
from voice_server.computer.logbook import Logbook
from voice_server.computer.pictures import changed_share
from voice_server.computer.screen import SIZE, Item, Point, Refused, Screen, Surface
from voice_server.computer.warden import Warden
from voice_server.computer.watching import Watcher
from voice_server.tools.threads import in_thread
from voice_server.tools.wording import Unsayable

MOST_CHANGE_AT_A_POINT = 0.1
CHANGE_CHARACTERS = 300
MOST_ACTIONS = 200


@dataclass
class Hands:
    surface: Surface
    warden: Warden
    watcher: Watcher
    book: Logbook
    sees: bool
    grounding: Grounding | None

    async def look(self) -> None:
        screen = await self._screen()
        notes = await self.watcher.take_notes(on_screen=[*self.book.screen.texts, *screen.texts])
        self.book.see(screen, notes)

    async def take(self, action: Action, seen: Screen) -> bool:
        """Whether the page is as expected afterwards. Numbers and points mean what they did on `seen`."""
        book, warden, step = self.book, self.warden, action.do.capitalize()
        before, effects = book.screen, warden.effects
        try:
            aimed = Aimed(action, await self._find(action.on, seen), await self._find(action.to, seen))
            step = aimed.step[0].upper() + aimed.step[1:]
            await self._do(aimed, before if isinstance(action.on, str) else seen)
        except Refused as refusal:
            book.lines.append(f"{step}: refused. {refusal}")
            warden.driver.report(step, "refused")
            await self.look()
            raise
        finally:
            if warden.effects > effects:
                book.had_effect()
        book.done.append(aimed)
        line = len(book.lines)
        await self.look()
        there = " ".join([book.screen.url, book.screen.title, *book.screen.texts, *book.lines[line:]])
        matches = action.expect.lower() in there.lower()
        surprise = "" if matches else f" Expected {action.expect!r}, which is not there."
        book.lines.insert(line, f"{step}: {_change(before, book.screen)}{surprise}")
        warden.driver.report(step, "done" if matches else "unexpected")
        return matches

    async def _do(self, aimed: Aimed, seen: Screen) -> None:
        if len(self.book.done) >= MOST_ACTIONS:
            raise Refused(f"A task may take {MOST_ACTIONS} actions.")
        aimed.check()
        await self._verify(aimed, seen)
        question = await self._question_for(aimed)

        async def job() -> None:
            if question:  # the page has had time to change
                await self._verify(aimed, seen)
                if await self._question_for(aimed) != question:
                    raise Refused("The page changed while the caller was asked.")
            await self.surface.do(aimed, question)

        await self.warden.perform(aimed.action.do, aimed.step, job, question)

    async def _question_for(self, aimed: Aimed) -> str:
        try:
            return await self.surface.question_for(aimed)
        except Unsayable as cause:
            raise self.warden.refusal_of(cause) from None

    async def _find(self, where: Where | None, seen: Screen) -> Item | Point | None:
        if where is None:
            return None
        if isinstance(where, list):
            if not self.sees or not all(0 <= at < most for at, most in zip(where, SIZE, strict=True)):
                raise Refused("That point is not on the screenshot." if self.sees else "Give a number.")
            return where[0], where[1]
        now, name = self.book.screen, str(where).strip().lower()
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

    async def _verify(self, aimed: Aimed, seen: Screen) -> None:
        places = [place for place in (aimed.on, aimed.to) if place]
        now = await self._screen() if places else seen
        for place in places:
            if now.url != seen.url or not await _is_unchanged(place, seen, now):
                raise Refused("It has changed since it was seen.")

    async def _screen(self) -> Screen:
        return await self.surface.look(picture=self.sees or bool(self.grounding))


async def _is_unchanged(place: Item | Point, seen: Screen, now: Screen) -> bool:
    if isinstance(place, Item):
        return any((item.ref, item.meaning) == (place.ref, place.meaning) for item in now.items)
    if not (seen.picture and now.picture):
        return False
    share = await in_thread(lambda: changed_share(seen.picture, now.picture, near=place))
    return share <= MOST_CHANGE_AT_A_POINT


def _change(before: Screen, after: Screen) -> str:
    if after.trouble:
        return after.trouble
    news = "; ".join(
        " ".join([item.name, item.value, *item.states]).strip() for item in after.news_since(before)
    )
    if after.url != before.url:
        return f"now on {after.title[:80]!r}. {news[:CHANGE_CHARACTERS]}"
    if news:
        return f"new: {news[:CHANGE_CHARACTERS]}"
    same = after.texts == before.texts and after.picture == before.picture
    return "nothing changed." if same else "no new text."
