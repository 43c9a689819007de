"""Turns a reply's text into clauses, and queues them with its voicer."""

from collections.abc import Callable

from voice_server.engines.protocols import Piece
from voice_server.speaking.checked_voicer import CheckedVoicer
from voice_server.speaking.speech_text import Clause, Segmenter, Verbatim, spaced
from voice_server.speaking.voicer import Delivery, Voicer

FIRST_WORDS = 2  # that may be voiced as a streamed reply's first clause


class ReplyText:
    """The text of one reply. If that is not streamed, its clauses are held until `release`.

    Args:
        on_queued: Called when clauses have been queued, with whether they are the first.
    """

    def __init__(
        self,
        voicer: Voicer | CheckedVoicer,
        delivery: Delivery,
        language: str,
        on_queued: Callable[[bool], None],
    ) -> None:
        self._voicer, self._delivery, self._language, self._on_queued = voicer, delivery, language, on_queued
        self._checked = voicer if isinstance(voicer, CheckedVoicer) else None
        self.segmenter = self._new_segmenter()
        self.held: list[Clause] = []
        self.has_queued = self._follows_acknowledgement = False
        self._queued_characters = 0

    @property
    def characters(self) -> int:
        """Those that are queued or held, without any acknowledgement."""
        return self._queued_characters + _characters_in(self.held)

    @property
    def has_begun(self) -> bool:
        """Whether anything is on its way to the caller. With `on_reply`, only a whole sentence is."""
        return self._checked.has_sentence if self._checked else self.has_queued

    def take(self, piece: Piece) -> None:
        self.held += self.segmenter.feed(piece) if isinstance(piece, str) else self.segmenter.hurry()
        if not self._voicer.voicing.holds_back:
            self.release([])

    def hurry(self) -> None:
        """Queue the complete words that wait for their clause's end."""
        self.queue(self.segmenter.hurry())

    def release(self, more: list[Clause]) -> None:
        """Queue the held clauses, and `more`."""
        held, self.held = self.held, []
        self.queue(held + more)

    def queue(self, clauses: list[Clause]) -> None:
        if not clauses:
            return
        if self._follows_acknowledgement:
            clauses, self._follows_acknowledgement = spaced(clauses, after_words=True), False
        self._queued_characters += _characters_in(clauses)
        self._voicer.add(clauses)
        self._note_queued()

    def acknowledge(self, words: str) -> None:
        """Say `words` ahead of any unfinished text, which may have stopped within a sentence or markup."""
        segmenter = self._new_segmenter()
        clauses = segmenter.feed(words) + segmenter.finish()
        (self._checked.add_first if self._checked else self._voicer.add)(clauses)
        self._follows_acknowledgement = not self._checked  # which spaces its sentences itself
        self._note_queued()

    def drop_unfinished(self) -> None:
        """Forget the words that a failure has cut short."""
        self.segmenter, self.held = self._new_segmenter(), []
        if self._checked:
            self.has_queued = self._checked.drop_unfinished()

    def _note_queued(self) -> None:
        is_first, self.has_queued = not self.has_queued, True
        self._on_queued(is_first)

    def _new_segmenter(self) -> Segmenter | Verbatim:
        if self._delivery.written and not self._checked:
            return Verbatim()
        return Segmenter(self._language, FIRST_WORDS if self._delivery.streamed else None)


def _characters_in(clauses: list[Clause]) -> int:
    return sum(len(clause.written) for clause in clauses)
