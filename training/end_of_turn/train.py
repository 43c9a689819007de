"""Trains the text model: `python -m training.end_of_turn.train DIALOGUES`. docs/turn-taking.md has more."""

import argparse
import random
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from training.end_of_turn.turns import PAUSE_SECONDS, Turn, read_turns
from voice_server.listening.end_of_turn import text_model
from voice_server.listening.end_of_turn.text_model import OUTPUTS, lead_in, rows_of, tokens_of

EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"  # the words' first vectors come from its table
VOCABULARY, WIDTH, STATE, HIDDEN = 12_000, 96, 256, 128
BATCH, SORTED_TOGETHER, LEARNING_RATE, DROPOUT = 96, 20_000, 3e-3, 0.15
CHECKING_PERCENT = 5
FILLERS = {"uh", "um", "er", "erm"}
# So that it copes with a recogniser that drops fillers or mishears, and with a caller who speaks first.
DROPS_FILLERS, MISHEARS, HAS_NO_CONTEXT = 0.7, 0.03, 0.25
NOT_KNOWN = -1.0
NOTICE = {"licence": "CC BY-SA 4.0"}

Example = tuple[Tensor, Tensor]  # each token's rows, and its labels in the order of OUTPUTS


class Network(nn.Module):  # type: ignore[misc]
    """The text model in torch."""

    def __init__(self, first_vectors: Tensor) -> None:
        super().__init__()
        table = torch.cat([first_vectors, torch.zeros(text_model.ENDINGS, WIDTH)])
        self.embeddings = nn.Embedding.from_pretrained(table, freeze=False)
        self.lstm, self.dropout = nn.LSTM(WIDTH, STATE, batch_first=True), nn.Dropout(DROPOUT)
        self.hidden, self.outputs = nn.Linear(STATE, HIDDEN), nn.Linear(HIDDEN, len(OUTPUTS))

    def forward(self, rows: Tensor) -> Tensor:
        states = self.lstm(self.dropout(self.embeddings(rows).sum(2)))[0]
        return self.outputs(functional.relu(self.hidden(states)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialogues", type=Path, help="The folder with switchboard.jsonl.xz and the rest.")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    chance, turns = random.Random(0), [turn for turn in read_turns(options.dialogues) if turn.words]
    held = [turn for turn in turns if is_held_out(turn)]
    turns = [turn for turn in turns if not is_held_out(turn)]
    vocabulary = _vocabulary(turns)
    network = Network(_first_vectors(list(vocabulary)))
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    for epoch in range(options.epochs):
        batches = _batches([each for turn in turns for each in _examples(turn, vocabulary, chance)], chance)
        network.train()
        for step, (rows, labels) in enumerate(batches):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (
                1 - (epoch + step / len(batches)) / options.epochs
            )
            optimiser.zero_grad()
            (_losses(network(rows), labels).sum() / BATCH).backward()
            optimiser.step()
        _check(
            network, _batches([each for turn in held for each in _examples(turn, vocabulary, chance)], chance)
        )
        weights = {name: each.half() for name, each in network.state_dict().items()}
        save_file(weights, text_model.WEIGHTS_FILE, NOTICE | {"vocabulary": " ".join(vocabulary)})


def is_held_out(turn: Turn) -> bool:
    return zlib.crc32(turn.conversation.encode()) % 100 < CHECKING_PERCENT


def _vocabulary(turns: Sequence[Turn]) -> dict[str, int]:
    counts = Counter(token for turn in turns for token in tokens_of(" ".join(w.text for w in turn.words)))
    words = dict.fromkeys([*text_model.MARKS, *(word for word, _ in counts.most_common(VOCABULARY))])
    return {word: row for row, word in enumerate(words)}


def _first_vectors(words: Sequence[str]) -> Tensor:
    """Return the main components of a pretrained table, so that rare words begin near their like."""
    table = load_file(hf_hub_download(EMBEDDINGS, "model.safetensors"))["embeddings.word_embeddings.weight"]
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDINGS, "tokenizer.json"))
    tokenizer.no_padding()
    vectors = torch.stack(
        [table[tokenizer.encode(word, add_special_tokens=False).ids].mean(0) for word in words]
    )
    vectors -= vectors.mean(0)
    vectors = vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh[:WIDTH].T
    return 0.4 * vectors / vectors.std()


def _examples(turn: Turn, vocabulary: Mapping[str, int], chance: random.Random) -> Iterator[Example]:
    """Yield a turn in pieces no longer than the model reads."""
    tokens = lead_in("" if chance.random() < HAS_NO_CONTEXT else turn.before)
    first, labels = len(tokens), [[NOT_KNOWN] * len(OUTPUTS) for _ in tokens]
    drops_fillers = chance.random() < DROPS_FILLERS
    has_stops = turn.is_punctuated and turn.words[-1].text.endswith(tuple(".?!"))
    for word in turn.words:
        own = [token for token in tokens_of(word.text) if not (drops_fillers and token in FILLERS)]
        tokens += [text_model.UNKNOWN if chance.random() < MISHEARS else token for token in own]
        labels += [[NOT_KNOWN] * len(OUTPUTS) for _ in own]
        if len(tokens) == first:
            continue
        is_last, label = word is turn.words[-1], labels[-1]
        label[turn.is_request] = NOT_KNOWN if is_last and not turn.is_whole else not is_last
        if has_stops and own:
            label[2] = not word.text.endswith(tuple(".?!")) or word.text.endswith("..")
        if word.silence is not None:  # a filler that was dropped leaves a pause
            label[3] = NOT_KNOWN if is_last else word.silence >= PAUSE_SECONDS or not own
    rows, known = torch.tensor(rows_of(tokens, vocabulary)), torch.tensor(labels, dtype=torch.float32)
    longest, overlap = text_model.AGENTS_WORDS + text_model.CALLERS_WORDS, text_model.AGENTS_WORDS
    for start in range(0, max(len(tokens) - overlap, 1), longest - overlap):
        piece = known[start : start + longest].clone()
        piece[: overlap if start else 0] = NOT_KNOWN
        yield rows[start : start + longest], piece


def _batches(examples: list[Example], chance: random.Random) -> list[Example]:
    """Return shuffled batches, each of examples that are about as long."""
    chance.shuffle(examples)
    batches = []
    for start in range(0, len(examples), SORTED_TOGETHER):
        alike = sorted(examples[start : start + SORTED_TOGETHER], key=lambda example: len(example[0]))
        for first in range(0, len(alike), BATCH):
            rows, labels = zip(*alike[first : first + BATCH], strict=True)
            batches.append((pad_sequence(rows, True), pad_sequence(labels, True, NOT_KNOWN)))
    chance.shuffle(batches)
    return batches


def _losses(outputs: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(outputs, labels, labels != NOT_KNOWN, reduction="none")


def _check(network: Network, batches: Sequence[Example]) -> None:
    """Print each output's area under the ROC curve, on conversations that training has not seen."""
    network.eval()
    with torch.no_grad():
        outputs = torch.cat([network(rows).flatten(0, 1) for rows, _ in batches]).numpy()
    labels = torch.cat([labels.flatten(0, 1) for _, labels in batches]).numpy()
    for name, scores, truth in zip(OUTPUTS, outputs.T, labels.T, strict=True):
        noes = np.sort(scores[truth == 0])
        print(f"{name}: {np.searchsorted(noes, scores[truth == 1]).mean() / len(noes):.3f}", flush=True)


if __name__ == "__main__":
    main()
