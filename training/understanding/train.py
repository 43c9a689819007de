"""Trains the adapters: `python -m training.understanding.train DIALOGUES`. docs/understanding.md has more.

Each core has a worker, and all step the same parameters without locks. That is quicker on a few cores than
threads within one step, so two runs differ a little although the examples are seeded.
"""

import argparse
import itertools
import os
import random
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from models.embedder import Embedder
from models.understanding import layout
from training.understanding import written
from training.understanding.example import Example, as_transcribed
from training.understanding.from_dialogues import Dialogues
from training.understanding.from_written import Similarity, WrittenExamples
from training.understanding.network import Network
from voice_server.settings import Settings
from voice_server.understanding.queries import TAGS

BATCH_TOKENS, SORTED_TOGETHER = 900, 4000
LEARNING_RATE, WARM_UP_STEPS = 6e-4, 100
SMOOTHING = 0.02  # model-written labels have mistakes, and thresholds need chances that are not all 0 or 1
CHECKING_PERCENT, CHECKS = 5, 6
IGNORED = -100
RANKED = ("tool", "fact", "choice")  # kinds whose candidates compete
NOTICE = {"licence": "CC BY-SA 4.0", "base": layout.BASE}


@dataclass(frozen=True)
class Encoded:
    """An example as the network takes it."""

    example: Example
    tokens: list[int]
    tags: list[int]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialogues", type=Path, help="The folder with requests.jsonl.xz and the rest.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start-from", type=Path, help="Adapters to go on from.")
    parser.add_argument("--rate", type=float, default=LEARNING_RATE)
    parser.add_argument("--out", type=Path, default=layout.ADAPTERS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    training, checking = _batches(options.dialogues, options.epochs, random.Random(options.seed))
    network = Network(load_file(hf_hub_download(layout.BASE, "model.safetensors")))
    for name, values in (load_file(options.start_from) if options.start_from else {}).items():
        network.trained[name].data[: len(values)] = values  # labels may have been added since
    processes = torch.multiprocessing.get_context("fork")
    work = network, training, checking, processes.Value("i", 0), options.rate, options.out
    workers = [processes.Process(target=_work, args=work) for _ in os.sched_getaffinity(0)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    _check_and_save(network, checking, options.out)


def _batches(
    folder: Path, epochs: int, chance: random.Random
) -> tuple[list[list[Encoded]], list[list[Encoded]]]:
    """Return the batches to train on, and those of the businesses and contexts that are kept for checking."""
    turns, dialogues = written.read(sorted(written.FOLDER.glob("*.txt"))), Dialogues(folder, chance)
    if turns.mistakes:
        raise SystemExit("\n".join(turns.mistakes))
    tokenizer, similarity = (
        layout.open_tokenizer(Path(hf_hub_download(layout.BASE, "tokenizer.json"))),
        _similarity(),
    )

    def part(*, checking: bool) -> WrittenExamples:
        def is_in(name: str) -> bool:
            return (zlib.crc32(name.encode()) % 100 < CHECKING_PERCENT) == checking

        businesses = [each for each in turns.businesses if is_in(each.name)]
        return WrittenExamples(
            businesses,
            [each for each in turns.labelled if is_in(each.context or each.text)],
            similarity,
            chance,
        )

    def batched(examples: Iterable[Example]) -> list[list[Encoded]]:
        """Keep a turn's right and wrong pairings together, so that each step learns from their difference."""
        groups = []
        for _, group in itertools.groupby(examples, lambda each: (each.query.kind, each.query.text)):
            draw = chance.random()
            groups.append([_encode(tokenizer, as_transcribed(each, draw)) for each in group])
        return _by_length(groups, chance)

    checking, own = batched(part(checking=True).epoch()), part(checking=False)
    training = [
        batch for _ in range(epochs) for batch in batched(itertools.chain(own.epoch(), dialogues.epoch()))
    ]
    tokens: defaultdict[str, int] = defaultdict(int)
    for each in itertools.chain(*training):
        tokens[each.example.query.kind] += len(each.tokens)
    print(sum(map(len, training)), "examples;", sum(tokens.values()), "tokens:", dict(tokens), flush=True)
    return training, checking


def _similarity() -> Similarity:
    (embedder := Embedder(Settings())).model.fetch()
    embedder.load()
    vector = cache(embedder.vector)
    return lambda one, other: float(vector(one) @ vector(other))


def _encode(tokenizer: Tokenizer, example: Example) -> Encoded:
    encoding = layout.encoded(tokenizer, example.query)
    tags, last = [IGNORED] * len(encoding.ids), None
    for index, start, end in (
        layout.tagged_tokens(example.query, encoding) if example.spans is not None else ()
    ):
        span = next((each for each in example.spans or () if start < each.end and each.start < end), None)
        tag = "outside" if not span else "name" if span.is_name else "inside" if span is last else "begin"
        tags[index], last = TAGS.index(tag), span
    return Encoded(example, encoding.ids, tags)


def _by_length(groups: list[list[Encoded]], chance: random.Random) -> list[list[Encoded]]:
    """Batch groups of about one length, so that little is padding."""

    def length(group: list[Encoded]) -> int:
        return max(len(each.tokens) for each in group)

    chance.shuffle(groups)
    batches: list[list[Encoded]] = []
    for start in range(0, len(groups), SORTED_TOGETHER):
        batches.append([])
        for group in sorted(groups[start : start + SORTED_TOGETHER], key=length):
            if batches[-1] and (len(batches[-1]) + len(group)) * length(group) > BATCH_TOKENS:
                batches.append([])
            batches[-1] += group
    chance.shuffle(batches)
    return batches


def _work(
    network: Network,
    batches: Sequence[list[Encoded]],
    checking: Sequence[list[Encoded]],
    taken: Any,
    rate: float,
    out: Path,
) -> None:
    parameters, began = list(network.trained.values()), time.monotonic()
    optimiser = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    while True:
        with taken.get_lock():
            step = taken.value = taken.value + 1
        if step > len(batches):
            return
        optimiser.param_groups[0]["lr"] = rate * min(
            step / WARM_UP_STEPS, 1.5 * (1.02 - step / len(batches)), 1
        )
        optimiser.zero_grad()
        _score(network, batches[step - 1])[0].backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        if step % (len(batches) // CHECKS + 1) == 0:
            print(f"Step {step} of {len(batches)}, after {(time.monotonic() - began) / 60:.0f} min.")
            _check_and_save(network, checking, out)


def _score(network: Network, batch: Sequence[Encoded]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss, and for each example whether its label is right and whether all its tags are."""
    labels, tags = network(pad_sequence([torch.tensor(each.tokens) for each in batch], batch_first=True))
    wanted = pad_sequence(
        [torch.tensor(each.tags) for each in batch], batch_first=True, padding_value=IGNORED
    )
    examples = [each.example for each in batch]
    own = torch.tensor([[kind == each.query.kind for kind, _ in layout.OUTPUTS] for each in examples])
    right = own & torch.tensor([[label in each.labels for _, label in layout.OUTPUTS] for each in examples])
    logs = labels.masked_fill(~own, -1e4).log_softmax(-1)
    losses = -logs.masked_fill(~right, -1e4).logsumexp(-1) - SMOOTHING * (logs * own).sum(-1) / own.sum(-1)
    losses = losses + functional.cross_entropy(tags.mT, wanted, reduction="none").sum(-1) / 2
    loss = (losses * torch.tensor([each.weight for each in examples])).sum()
    yes, no = (
        logs[:, [label == each for _, label in layout.OUTPUTS]].logsumexp(-1) for each in ("yes", "no")
    )
    pairs = [
        (one, other)
        for one, other in itertools.permutations(range(len(batch)), 2)
        if examples[one].query.kind in RANKED
        and examples[one].query.text == examples[other].query.text
        and (examples[one].labels, examples[other].labels) == (["yes"], ["no"])
    ]
    odds = yes - no
    loss = loss + sum(functional.softplus(odds[other] - odds[one]) for one, other in pairs)
    is_right = right.gather(1, logs.argmax(-1, keepdim=True))[:, 0]
    return loss / 25, is_right, ((tags.argmax(-1) == wanted) | (wanted == IGNORED)).all(-1)


def _check_and_save(network: Network, batches: Sequence[list[Encoded]], out: Path) -> None:
    save_file({name: each.detach().half() for name, each in network.trained.items()}, out, NOTICE)
    marks = defaultdict[str, list[bool]](list)
    with torch.no_grad():
        for batch in batches:
            _, labels, tags = _score(network, batch)
            for each, label, tag in zip(batch, labels.tolist(), tags.tolist(), strict=True):
                marks[each.example.query.kind].append(label)
                if each.example.spans:
                    marks[f"{each.example.query.kind} spans"].append(tag)
    print(
        "; ".join(
            f"{kind} {sum(all_) / len(all_):.0%} of {len(all_)}" for kind, all_ in sorted(marks.items())
        ),
        flush=True,
    )


if __name__ == "__main__":
    main()
