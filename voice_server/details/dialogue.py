"""Asks for a detail, reads it back and takes corrections, until it is confirmed or the tries run out."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Generic, Protocol, TypeVar, cast

from voice_server.details.forms import NameForm
from voice_server.languages import language_of
from voice_server.tools.context import Answer, Prompt, TaskContext, ToolContext
from voice_server.understanding.meanings import Verdict

T = TypeVar("T")
V = TypeVar("V", covariant=True)
MOST_EXCHANGES = 20
MOST_SILENCES = 2
MISSED = "Sorry, I didn't get that."
READ_BACK = "I have {detail}. Is that right?"
CLEAR_ANSWER = "Please say yes or no, or press 1 for yes and 2 for no."
ONCE_MORE, NO_MATCH = "Once more, please, to be sure.", "Those did not match."
KEYS: dict[str, Verdict] = {"1": "yes", "2": "no"}


class Form(Protocol[V]):
    """What is known so far of one detail."""

    hint: str  # for the recogniser

    @property
    def value(self) -> V | None:
        """The detail, or None until it is complete."""

    @property
    def follow_up(self) -> str | None:
        """The question for the rest of a detail that is partly known."""

    @property
    def spoken(self) -> str: ...

    @property
    def again(self) -> str:
        """The words that ask for the detail in a surer way, after a misunderstanding."""

    def take(self, text: str, *, keyed: bool) -> bool:
        """Add to the detail or correct it. Return False if the words hold no part of one."""

    def is_whole(self, text: str) -> bool:
        """Return whether these words would be enough, so that a pause after them need not be waited out."""

    def clear(self) -> None: ...


class _Dialogue(Generic[T]):
    """The exchanges that fill in one form."""

    def __init__(self, ctx: TaskContext, form: Form[T], tries: int, *, secret: bool) -> None:
        self._ctx, self._form, self._secret = ctx, form, secret
        self._tries_left, self._exchanges_left = tries, MOST_EXCHANGES

    async def gather(self, question: str) -> T | None:
        """Ask until the form is complete, and return its value unconfirmed."""
        form = self._form
        while form.value is None and self._tries_left > 0:
            if not (answer := await self._hear(self._for_detail(form.follow_up or question))):
                return None
            if not self._take(answer):
                question = f"{MISSED} {form.again}"
                self._tries_left -= 1
        return form.value

    async def read_back(self, question: str) -> T | None:
        """Gather the value and read it back, until the caller hears it to its end and says yes."""
        form, lead_in = self._form, ""
        while (value := await self.gather(question)) is not None and self._tries_left > 0:
            asked = READ_BACK.format(detail=form.spoken)
            prompt = Prompt(
                f"{lead_in} {asked}".strip(),
                "",
                _is_plain_answer,
                holds_detail=self._holds_detail,
                yes_or_no=asked,
            )
            if not (answer := await self._hear(prompt)):
                break
            verdict, lead_in = _verdict(answer), ""
            if verdict == "yes" and answer.heard_out:
                return value
            if verdict == "yes":
                continue
            self._tries_left -= 1
            if answer.text.strip("#") not in KEYS and self._take(answer) and form.value != value:
                continue
            if verdict in ("no", "change"):
                form.clear()
                question = f"Sorry. {form.again}"
            else:
                lead_in = CLEAR_ANSWER
        return None

    async def ask_twice(self, question: str) -> T | None:
        """Gather the value until it is the same twice running, so that it need not be said aloud."""
        while (first := await self.gather(question)) is not None:
            self._form.clear()
            if (second := await self.gather(ONCE_MORE)) in (first, None):
                return second
            self._form.clear()
            question = f"{NO_MATCH} {self._form.again}"
            self._tries_left -= 1
        return None

    def _take(self, answer: Answer) -> bool:
        return self._form.take(answer.text, keyed=answer.typed and answer.text.strip("#").isdigit())

    def _holds_detail(self, text: str) -> bool:
        return copy(self._form).take(text, keyed=False)

    def _for_detail(self, question: str) -> Prompt:
        form = self._form

        # A spelled name is for the form to read. The model only picks a spoken one out of a sentence.
        for_name = isinstance(form, NameForm) and not form.hint
        return Prompt(question, form.hint, form.is_whole, self._secret, self._holds_detail, for_name=for_name)

    async def _hear(self, prompt: Prompt) -> Answer | None:
        self._exchanges_left -= 1
        return await _hear_with_retry(self._ctx, prompt) if self._exchanges_left >= 0 else None


async def collect(
    ctx: ToolContext[Any],
    form: Form[T],
    question: str,
    *,
    tries: int,
    said: str = "",
    secret: bool = False,
    confirm: bool = True,
) -> T | None:
    """Fill in `form` with the caller, and return its value, or None if that fails."""
    with _listening(ctx) as own:
        dialogue = _Dialogue(own, form, tries, secret=secret)
        if said and not secret:
            form.take(said, keyed=False)
        ask = dialogue.gather if not confirm else dialogue.ask_twice if secret else dialogue.read_back
        if (value := await ask(question)) is not None and secret:
            own.keep_secret(str(value).partition(" 00:00")[0])
        return value


async def yes_or_no(ctx: ToolContext[Any], question: str, tries: int) -> bool | None:
    """Ask until the answer is clear. Return None after `tries` unclear ones, or on silence."""
    with _listening(ctx) as own:
        asked = question
        for _ in range(tries):
            if not (answer := await _hear_with_retry(own, Prompt(asked, yes_or_no=question))):
                break
            if (verdict := _verdict(answer)) == "no" or (verdict == "yes" and answer.heard_out):
                return verdict == "yes"
            asked = question if verdict == "yes" else f"{CLEAR_ANSWER} {question}"
    return None


@contextmanager
def _listening(ctx: ToolContext[Any]) -> Iterator[TaskContext]:
    try:
        yield (own := cast(TaskContext, ctx))
    finally:
        own.stop_listening()


async def _hear_with_retry(ctx: TaskContext, prompt: Prompt) -> Answer | None:
    """Put the prompt, and put it again after a silence."""
    for _ in range(MOST_SILENCES):
        if answer := await ctx.hear(prompt):
            return answer
    return None


def _verdict(answer: Answer) -> Verdict:
    keyed = KEYS.get(answer.text.strip("#")) if answer.typed else None
    return keyed or answer.verdict or language_of("en").cues.answer_in(answer.text) or "unclear"


def _is_plain_answer(text: str) -> bool:
    """Return whether a read-back has its answer. Only a yes is one: a correction often follows a "no"."""
    return language_of("en").cues.answer_in(text) == "yes"
