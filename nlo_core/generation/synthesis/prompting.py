"""A pretrained language model as the writer of synthetic rows: it continues a list of one label's examples."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from nlo_core.kernels.blocks import largest
from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.networks.hub import hub_name_or_path, loading, require_hub, use_fastest_attention

DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-135M"
_LEAST_CHARACTERS_A_TOKEN = 3.3
"""The default model's tokens hold about 4.4 characters of English, and under 2.8 of French, German or Spanish."""
_LEAST_TEMPERATURE = 1e-3
_LEAST_SHARE = 0.03
"""A token is drawn only if it is at least this share as likely as the likeliest one, which is called min-p sampling."""
_CANDIDATES = 64
"""The most tokens that one draw chooses among."""
_LAST_SHARE = 0.1
"""Once under this share of the lines are open, they are given up. The longest lines ramble, and cost the most."""


def load_tokeniser(name: str) -> Any:
    require_hub("Writing with a language model")
    from transformers import AutoTokenizer

    with loading(_failure(name)):
        return AutoTokenizer.from_pretrained(hub_name_or_path(name), trust_remote_code=False)


def knows_language(name: str, texts: Sequence[str]) -> bool:
    """Whether the model was made for text like this. Its tokeniser cuts any other language into short pieces."""
    tokens = load_tokeniser(name)(list(texts), add_special_tokens=False)["input_ids"]
    return sum(map(len, texts)) >= _LEAST_CHARACTERS_A_TOKEN * sum(map(len, tokens))


def _failure(name: str) -> str:
    return f"Cannot write with the language model {name!r}. Name another with --writer, or give --writer decoder."


class PromptedWriter:
    """Writes many lines after one prompt, which is read only once.

    The prompt and all the lines share one sequence in the attention cache, as a tree. A mask lets each token see only
    the prompt and its own line. So the prompt's keys are never copied, and lines that begin alike share that work.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        self._tokeniser, self._device = load_tokeniser(name), device
        from transformers import AutoModelForCausalLM

        with loading(_failure(name)):
            path = hub_name_or_path(name)
            model: Any = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, trust_remote_code=False)
        self._model = model.to(device).eval()
        self._positions = getattr(model.config, "max_position_embeddings", 2**20)
        pieces = self._tokeniser.batch_decode([[token] for token in range(len(self._tokeniser))])
        self._line_ends = {token for token, piece in enumerate(pieces) if "\n" in piece}
        self._line_ends |= set(self._tokeniser.all_special_ids)
        with loading(_failure(name)):
            use_fastest_attention(self._model)
            self._check_branching()
        if has_fast_bfloat16(device):
            for weight in model.parameters():  # not the buffers: rounded frequencies would blur far positions
                weight.data = weight.data.bfloat16()

    @torch.no_grad()
    def _check_branching(self) -> None:
        """A model with a recurrent state or a sliding window may not keep to the mask."""
        tokens = torch.tensor([self._tokens("It is a test of the model.")], device=self._device)
        whole, length = self._model(tokens).logits[0], tokens.shape[1] - 1
        cache = self._model(tokens[:, :-1], use_cache=True).cache
        visible = torch.cat([torch.ones(2, length), torch.eye(2)], 1).bool()
        branched = self._branch(tokens[0, [0, -1]], length, visible, cache)
        assert_close(branched[1], whole[-1], atol=0.02, rtol=0.002, msg="it does not keep to an attention mask")

    def _branch(self, tokens: Tensor, position: int, visible: Tensor, cache: Any) -> Tensor:
        """(tokens, vocabulary): the logits after each token. All have one position, and see their `visible` keys."""
        logits: Tensor = self._model(
            tokens[None].to(self._device),
            attention_mask=visible.float().log()[None, None].to(self._device, self._model.dtype),
            position_ids=torch.full((1, len(tokens)), position, device=self._device),
            cache=cache,
        ).logits[0]
        return logits

    @torch.no_grad()
    def write(
        self, topic: str, examples: Sequence[str], count: int, temperature: float, generator: torch.Generator
    ) -> list[str]:
        """`count` lines that could come next in the list of `examples`. One that does not end in time is empty."""
        prompt = self._tokens(f"Different examples of {topic}:\n" + "".join(f"- {text}\n" for text in examples) + "-")
        prompt = prompt[-self._positions // 2 :]
        longest = max(len(self._tokens(f" {text}")) for text in examples)
        first = self._model(torch.tensor([prompt], device=self._device), use_cache=True, logits_to_keep=1)
        cache, logits = first.cache, first.logits[0]
        lines: list[list[int]] = [[] for _ in range(count)]
        texts, open_lines = [""] * count, list(range(count))
        # A node is a beginning that some open lines share. `visible` has a row for each, and a column for each key.
        nodes, visible = torch.zeros(count, dtype=torch.long), torch.ones(1, len(prompt), dtype=torch.bool)
        for position in range(len(prompt), min(len(prompt) + 2 * longest, self._positions)):
            tokens = self._draw(logits, nodes, temperature, generator)
            for line, token in zip(open_lines, tokens.tolist(), strict=True):
                lines[line].append(token)
                if token in self._line_ends:
                    texts[line] = self._tokeniser.decode(lines[line], skip_special_tokens=True).partition("\n")[0]
            goes_on = [lines[line][-1] not in self._line_ends for line in open_lines]
            open_lines = list(compress(open_lines, goes_on))
            if len(open_lines) < _LAST_SHARE * count:
                break
            branches, nodes = torch.stack([nodes, tokens], 1)[goes_on].unique(dim=0, return_inverse=True)
            visible = torch.cat([visible[branches[:, 0]], torch.eye(len(branches), dtype=torch.bool)], 1)
            logits = self._branch(branches[:, 1], position, visible, cache)
        return [" ".join(text.split()) for text in texts]

    def _tokens(self, text: str) -> list[int]:
        tokens: list[int] = self._tokeniser.encode(text, add_special_tokens=False, split_special_tokens=True)
        return tokens

    def _draw(self, logits: Tensor, nodes: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
        """A token for each open line, from the logits of its node."""
        best, tokens = (each.cpu()[nodes] for each in largest(logits[:, : len(self._tokeniser)].float(), _CANDIDATES))
        weights = ((best - best[:, :1]) / max(temperature, _LEAST_TEMPERATURE)).exp()
        weights[weights < _LEAST_SHARE] = 0
        return tokens.gather(1, torch.multinomial(weights, 1, generator=generator))[:, 0]
