"""How soon the `transformer` preset's language model reaches a validation loss, beside two peers.

The loss is the final one of the `cpu` preset's `lstm`, which is the first peer. The second is a stock GPT-2 from
`transformers`, under AdamW. All have one thread, and the same split, tokens and batching. Times are of the CPU.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.language_models import CPU, prepared, train
from benchmarks.tables.markdown import table
from nlo_core.corpus.tokenisers import END, START, load_tokeniser
from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.networks.decoder import previous_tokens
from nlo_core.pipeline.plan import Plan
from nlo_core.settings.flat import Flat
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.likelihood import Likelihood

_SENTENCES = 400_000
_FIRST_MINUTES, _TIMED_STEPS = 2, 60
_WARMUP_SHARE, _DECAY_SHARE = 0.05, 0.6


class Stock(NamedTuple):
    width: int
    layers: int
    batch_size: int
    learning_rate: float


_FIRST = Stock(128, 2, 32, 0.002)
_OTHER_SIZES = ({"width": 192}, {"layers": 1}, {"batch_size": 16})


class Result(NamedTuple):
    name: str
    seconds: float
    loss: float


class Contest:
    def __init__(self, files: list[str], folder: Path) -> None:
        self._files, self._folder = files, folder
        self._lstm = self._prepared("cpu", {"systems": "lstm"})

    def _prepared(self, preset: str, changes: Flat) -> Plan:
        return prepared(self._files, self._folder, preset, {"corpus.limit": _SENTENCES} | changes)

    def lstm(self, known_loss: float | None) -> Result:
        """If its final loss is known, only some steps are timed."""
        seconds, loss = train(self._lstm, "lstm", _TIMED_STEPS if known_loss else None)
        return Result("`lstm`", seconds, known_loss or loss)

    def ours(self, minutes: float) -> Result:
        plan = self._prepared("transformer", {"systems": "transformer", "minutes": minutes})
        values = plan.settings.flat()
        name = f"ours, {values['transformer.layers']} x {values['transformer.hidden']}"
        return Result(name, *train(plan, "transformer"))

    def stock(self, size: Stock, seconds: float) -> Result:
        """Its learning rate follows the clock, so that it has decayed when the time is up."""
        from transformers import GPT2Config, GPT2LMHeadModel

        tokens = self._lstm.tokens
        training, valid = (Shards(split, tokens=tokens.folder) for split in ("train", "valid"))
        shape: dict[str, Any] = {"n_embd": size.width, "n_layer": size.layers, "n_head": size.width // 64}
        shape |= {"vocab_size": load_tokeniser(tokens.part).size, "bos_token_id": START, "eos_token_id": END}
        shape |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "use_cache": False, "n_positions": 256}
        torch.manual_seed(0)
        model = GPT2LMHeadModel(GPT2Config(**shape, activation_function="gelu_pytorch_tanh"))
        optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)

        def loss(batch: Batch) -> Tensor:
            with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16(CPU)):
                logits = model(previous_tokens(batch.tokens)).logits
            targets = batch.tokens.masked_fill(torch.arange(batch.tokens.shape[1]) >= batch.lengths[:, None], -100)
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")

        start = time.process_time()
        for batch in training.batches(size.batch_size, 0):
            if (done := (time.process_time() - start) / seconds) >= 1:
                break
            optimiser.param_groups[0]["lr"] = size.learning_rate * min(
                done / _WARMUP_SHARE, 1, (1 - done) / _DECAY_SHARE
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss(batch) / batch.lengths.sum())
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        held_out = valid.sample(Likelihood.valid_rows, size.batch_size)
        with torch.no_grad():
            mean = sum(float(loss(batch)) for batch in held_out) / sum(int(batch.lengths.sum()) for batch in held_out)
        return Result(
            f"GPT-2, {size.layers} x {size.width}, batch {size.batch_size}, rate {size.learning_rate}", seconds, mean
        )


def seconds_to(loss: float, ladder: list[Result]) -> float:
    """Interpolated in the logarithm of time between the last two results, of which only the last has reached `loss`."""
    if len(ladder) == 1:
        return ladder[0].seconds
    short, long = ladder[-2:]
    return short.seconds * math.pow(long.seconds / short.seconds, (short.loss - loss) / (short.loss - long.loss))


def against_the_lstm(contest: Contest, lstm_loss: float | None, multiple: float) -> Iterator[Result]:
    yield (lstm := contest.lstm(lstm_loss))
    ladder: list[Result] = []
    while not ladder or (ladder[-1].loss > lstm.loss and ladder[-1].seconds < lstm.seconds and len(ladder) < 5):
        ladder.append(contest.ours(_FIRST_MINUTES * 2 ** len(ladder)))
        yield ladder[-1]
    if ladder[-1].loss <= lstm.loss:
        yield from against_gpt2(
            contest, Result("ours, interpolated", seconds_to(lstm.loss, ladder), lstm.loss), multiple
        )


def against_gpt2(contest: Contest, ours: Result, multiple: float) -> Iterator[Result]:
    """GPT-2 is tuned in runs of our time, and the best then gets a `multiple` of it.

    Its rate is halved and doubled until both neighbours are worse. Other sizes are then tried at that rate.
    """
    yield ours
    trials: dict[Stock, Result] = {}

    def best() -> Stock:
        return min(trials, key=lambda size: trials[size].loss, default=_FIRST)

    def tried(sizes: list[Stock]) -> Iterator[Result]:
        for size in sizes:
            trials[size] = contest.stock(size, ours.seconds)
            yield trials[size]

    def untried_rates() -> list[Stock]:
        near = (best()._replace(learning_rate=best().learning_rate * factor) for factor in (1, 0.5, 2))
        return [size for size in near if size not in trials]

    while rates := untried_rates():
        yield from tried(rates)
    yield from tried([best()._replace(**change) for change in _OTHER_SIZES])
    yield contest.stock(best(), multiple * ours.seconds)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("corpus", nargs="+", help="as for `nlo train`")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"), help="keeps the split and the tokens")
    parser.add_argument("--lstm-loss", type=float, help="the LSTM's final loss on this corpus, to spare training it")
    parser.add_argument("--multiple", type=float, default=6, help="how many times our time the best GPT-2 gets")
    parser.add_argument("--minutes", type=float, help="leave the LSTM out, and compare at our loss after so long")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(table(["language model", "seconds", "validation loss"], []), flush=True)
    contest = Contest(options.corpus, options.folder)
    if options.minutes:
        results = against_gpt2(contest, contest.ours(options.minutes), options.multiple)
    else:
        results = against_the_lstm(contest, options.lstm_loss, options.multiple)
    for result in results:
        print(f"| {result.name} | {result.seconds:,.0f} | {result.loss:.3f} |", flush=True)


if __name__ == "__main__":
    main()
