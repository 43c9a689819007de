"""Turns a chat model's token stream into clauses fit for a speech synthesiser."""

from .clause import Clause, Word
from .pronouncing import pronounced
from .segmenter import Segmenter
from .verbatim import Verbatim

__all__ = ["Clause", "Segmenter", "Verbatim", "Word", "pronounced"]
