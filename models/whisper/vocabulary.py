"""Whisper's tokens."""

import re
from pathlib import Path

from voice_server.errors import EngineError

TIMESTAMP_SECONDS = 0.02


class Vocabulary:
    """Whisper's tokeniser, and the ids of its special tokens."""

    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        if not (folder / "tokenizer.json").exists():
            raise EngineError(f"The Whisper model in {folder} has no tokenizer.json.")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.end_of_text = self.special("endoftext")
        self.first_timestamp = self.special("notimestamps") + 1
        self.no_speech = self.first_timestamp - 2

    def special(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise EngineError(f"This Whisper model does not know {name!r}.")
        return int(token)

    def name_of(self, special: int) -> str:
        return str(self._tokenizer.id_to_token(special)).strip("<|>")

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def text(self, tokens: list[int]) -> str:
        return re.sub(r"\s+", " ", self._tokenizer.decode(tokens))

    def segments(self, tokens: list[int]) -> list[tuple[float, list[int]]]:
        """Return each timestamped run of text, with its start. The last may have no text yet."""
        segments: list[tuple[float, list[int]]] = [(0.0, [])]
        for token in tokens:
            if token >= self.first_timestamp:
                if not segments[-1][1]:
                    segments.pop()
                segments.append(((token - self.first_timestamp) * TIMESTAMP_SECONDS, []))
            elif token < self.end_of_text:
                segments[-1][1].append(token)
        return segments
