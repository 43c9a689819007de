"""Puts together each prompt of the model that talks: the history, and the notes for this request."""

from voice_server.call.conductor import Conductor
from voice_server.call.fast_model import INSTRUCTION
from voice_server.call.small import fast_model_for
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History
from voice_server.conversation.notes import Notes
from voice_server.conversation.prompt_notes import with_notes
from voice_server.conversation.retriever import Findings
from voice_server.engines.protocols import Entry, sees
from voice_server.engines.tokens import tokens_of_text, tokens_of_tools


class Prompts:
    """Makes one call's prompts."""

    def __init__(self, active: ActiveAgent, history: History, notes: Notes, conductor: Conductor) -> None:
        self._active, self._history, self._notes, self._conductor = active, history, notes, conductor

    def so_far(self, open_turn: str) -> list[Entry]:
        """Return what the next prompt will begin with."""
        return self._history.prompt(open_turn or "So", pictures=sees(self._active.engines.chat_model))

    def for_reply(
        self, reply: int, findings: Findings | None, open_turn: str, *, answers: bool
    ) -> list[Entry]:
        """Return a prompt. Unless the reply `answers` a turn, only the author's instructions lead to it."""
        model, conductor = self._active.engines.chat_model, self._conductor
        fast, (notes, instructions) = fast_model_for(model), self._notes.give_to(reply)
        added = [conductor.note, *notes]
        self._history.reserved_tokens = (
            tokens_of_tools(conductor.tools)
            + fast.passages_tokens * bool(self._active.retriever)
            + tokens_of_text("".join(added + instructions * 2))
        )
        prompt = self._history.prompt(open_turn, reply, pictures=sees(model))
        if instructions:
            prompt = fast.instructed(prompt, " ".join(instructions), answers=answers)
        return with_notes(prompt, [*added, fast.note_on(findings) if findings else ""])

    def for_audio_model(self, reply: int, findings: Findings | None) -> str:
        """Return the notes alone, for a model that keeps the conversation itself."""
        notes, instructions = self._notes.give_to(reply)
        found = [findings.note] if findings else []
        return "\n\n".join([*notes, *found, *map(INSTRUCTION.format, instructions)])
