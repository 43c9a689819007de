"""A small LSTM that reads the agent's last words and the caller's, and says whether more will come.

`training/end_of_turn` trains it. It reads no punctuation, since a recogniser ends any fragment with a stop.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

WEIGHTS_FILE = Path(__file__).with_name("text_model.safetensors")
# The log odds, after a word: that a spoken turn goes on; that a request to an assistant does; that the
# sentence does; and that a speaker who is going on pauses here.
OUTPUTS = ("talk_goes_on", "request_goes_on", "sentence_goes_on", "pauses_here")
UNKNOWN, ASKED, TOLD, DIGIT = MARKS = ("<unknown>", "<asked>", "<told>", "<digit>")
AGENTS_WORDS, CALLERS_WORDS = 14, 34
ENDINGS = 1024  # a word's last letters are hashed to one of these, which tells the class of an unknown word
SPELT_DIGIT = re.compile(r"\b(?:zero|two|three|four|five|six|seven|eight|nine)\b")  # "one" is also a pronoun


def tokens_of(text: str) -> list[str]:
    """Return the words in lower case, with one mark for any digit."""
    found = re.findall(r"\d|[^\W\d_]+(?:'[a-z]+)?", SPELT_DIGIT.sub("0", text.lower().replace("’", "'")))
    return [DIGIT if token.isdecimal() else token for token in found]


def lead_in(agent_said: str) -> list[str]:
    """Return the tokens that come before the caller's."""
    return [*tokens_of(agent_said)[-AGENTS_WORDS:], ASKED if agent_said.rstrip().endswith("?") else TOLD]


def rows_of(tokens: Sequence[str], vocabulary: Mapping[str, int]) -> list[tuple[int, int]]:
    """Return each token's two rows in the embeddings: its own, and its ending's."""
    return [
        (vocabulary.get(token, 0), len(vocabulary) + zlib.crc32(token[-3:].encode()) % ENDINGS)
        for token in tokens
    ]


class TextModel:
    """The trained model. A pass takes about a millisecond."""

    def __init__(self, path: Path) -> None:
        with safe_open(path, "numpy") as file:
            self._vocabulary = {word: row for row, word in enumerate(file.metadata()["vocabulary"].split())}
            self._weights = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118

    def read(self, agent_said: str, caller_said: str) -> dict[str, float]:
        """Return the outputs after the caller's last word."""
        tokens = [*lead_in(agent_said), *tokens_of(caller_said)][-AGENTS_WORDS - CALLERS_WORDS :]
        weights = self._weights
        embedded = weights["embeddings.weight"][np.array(rows_of(tokens, self._vocabulary))].sum(axis=1)
        given = (
            embedded @ weights["lstm.weight_ih_l0"].T
            + weights["lstm.bias_ih_l0"]
            + weights["lstm.bias_hh_l0"]
        )
        state = cell = np.zeros(given.shape[1] // 4, np.float32)
        for row in given:
            gates = (row + weights["lstm.weight_hh_l0"] @ state).reshape(4, -1)
            admit, keep, _, show = _sigmoid(gates)
            cell = keep * cell + admit * np.tanh(gates[2])
            state = show * np.tanh(cell)
        hidden = np.maximum(weights["hidden.weight"] @ state + weights["hidden.bias"], 0)
        outputs = weights["outputs.weight"] @ hidden + weights["outputs.bias"]
        return dict(zip(OUTPUTS, outputs.tolist(), strict=True))


@cache
def shipped() -> TextModel:
    return TextModel(WEIGHTS_FILE)


def _sigmoid(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))
