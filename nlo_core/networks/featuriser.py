"""The language model under which MAUVE compares texts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nlo_core.networks.hub import hub_name_or_path, loading, require_hub, saving_to
from nlo_core.storage.location import Location

_BATCH_TOKENS, _MOST_TOKENS = 2048, 512


class Featuriser:
    """A text's feature is a causal language model's last hidden state at its last token."""

    def __init__(self, name: str, device: torch.device) -> None:
        require_hub("MAUVE")
        from transformers import AutoModel, AutoTokenizer

        path, self._device = hub_name_or_path(name), device
        with loading(f"Cannot load MAUVE's featuriser {name!r} as a Hugging Face language model."):
            self._tokeniser: Any = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
            model: Any = AutoModel.from_pretrained(path, dtype=torch.float32, trust_remote_code=False)
        self._model = model.to(device).eval()

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, width). A batch holds texts of one length, with no padding. An empty text counts as a space."""
        tokens = self._tokeniser([text or " " for text in texts], truncation=True, max_length=_MOST_TOKENS)["input_ids"]
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        features = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        for length, rows in by_length.items():
            for batch in np.array_split(rows, -(-len(rows) * length // _BATCH_TOKENS)):
                ids = torch.tensor([tokens[row] for row in batch], device=self._device)
                features[batch] = self._model(ids, use_cache=False).last_hidden_state[:, -1].cpu().numpy()
        return features

    def save(self, folder: Location) -> None:
        with saving_to(folder) as local:
            self._model.save_pretrained(local)
            self._tokeniser.save_pretrained(local)
