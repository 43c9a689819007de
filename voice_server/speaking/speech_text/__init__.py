"""Turns a chat model's token stream into clauses fit for a speech synthesiser."""

from voice_server.speaking.speech_text.clause import Clause, Word, pronounced, spaced
from voice_server.speaking.speech_text.segmenter import Segmenter, Verbatim

__all__ = ["Clause", "Segmenter", "Verbatim", "Word", "pronounced", "spaced"]
