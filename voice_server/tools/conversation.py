"""What both tools and hooks can add to a conversation: messages for the page, notes, replies and sounds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from voice_server import authors_files, pictures
from voice_server.messages import checked_message
from voice_server.plain_text import without_surrogates
from voice_server.turn_audio import TurnAudio

LONGEST_NOTE = 8000
Image = bytes | str | Path
Sound = str | Path | TurnAudio


class Conversation(Protocol):
    """The methods that a tool's `ctx` and a hook's share. Each returns at once."""

    def send(self, name: str, data: object = None) -> None:
        """Send the caller's page a message. `data` may be JSON values, dataclasses and pydantic models."""

    def note(self, text: str, *, image: Image | None = None) -> None:
        """Tell the model something with its next request. Raises `CallError` for an image it cannot see."""

    def reply(self, instructions: str) -> None:
        """Have the model speak as instructed: in the answer that is being made, or once the floor is free."""

    def play(self, sound: Sound, *, interruptible: bool = True) -> None:
        """Play an audio file, or a turn's `audio`, in its place among the things that are said."""


class Contributions(Protocol):
    """A call's side of `Conversation`. Any thread may use the checks, which raise `CallError`."""

    def check_message_rate(self) -> None: ...
    def check_sees(self) -> None: ...
    def check_takes_turns(self, deed: str) -> None: ...
    def send(self, name: str, data: Any) -> None: ...
    def note(self, text: str, image: bytes | Path | None, turn: int | None) -> None: ...
    def reply(self, instructions: str, turn: int | None) -> None: ...
    def play(self, sound: Path | TurnAudio, *, interruptible: bool, follows_answer: bool) -> None: ...


class RelayedConversation(Conversation):
    """Checks the arguments where a mistake can be raised, and passes them to the call, if there is one."""

    _follows_answer = False  # what it has said or played does not go ahead of an answer that is being made

    @property
    def _contributions(self) -> Contributions | None:
        raise NotImplementedError

    @property
    def _deciding_turn(self) -> int | None:
        """The turn whose `on_turn` is running with this context."""
        return None

    def post(self, job: Callable[[], None]) -> None:
        raise NotImplementedError

    def note_speaking(self, *, is_question: bool) -> None:
        raise NotImplementedError

    def send(self, name: str, data: object = None) -> None:
        name, data = checked_message(name, data)
        if call := self._contributions:
            call.check_message_rate()
            self.post(lambda: call.send(name, data))

    def note(self, text: str, *, image: Image | None = None) -> None:
        text, picture, turn = _checked("note", text), _checked_image(image), self._deciding_turn
        if call := self._contributions:
            if picture:
                call.check_sees()
            self.post(lambda: call.note(text, picture, turn))

    def reply(self, instructions: str) -> None:
        instructions, turn = _checked("reply", instructions), self._deciding_turn
        if call := self._contributions:
            call.check_takes_turns("reply")
            self.note_speaking(is_question=True)
            self.post(lambda: call.reply(instructions, turn))

    def play(self, sound: Sound, *, interruptible: bool = True) -> None:
        found = sound if isinstance(sound, TurnAudio) else authors_files.find(sound, "file", "play")
        if call := self._contributions:
            call.check_takes_turns("play")
            self.post(
                lambda: call.play(found, interruptible=interruptible, follows_answer=self._follows_answer)
            )


def _checked(method: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{method} needs a string, not {type(text).__name__}")
    if len(text) > LONGEST_NOTE:
        raise ValueError(f"{method} takes at most {LONGEST_NOTE:,} characters, and was given {len(text):,}")
    return without_surrogates(text.strip())


def _checked_image(image: Image | None) -> bytes | Path | None:
    if image is None:
        return None
    source = image if isinstance(image, bytes) else authors_files.find(image, "file", "image")
    pictures.check_picture(source)
    return source
