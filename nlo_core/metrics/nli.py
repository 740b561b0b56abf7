"""A pretrained classifier of sentence pairs, such as one for natural language inference."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from nlo_core.corpus.reading.labels import spell
from nlo_core.errors import NloError

_BATCH, _MAX_TOKENS = 32, 256


def require_labels(name: str, labels: Iterable[str]) -> None:
    """Fetches only the model's description, so that a wrong name costs no training."""
    known = sorted(map(spell, _load("AutoConfig", name).id2label.values()))
    if not (labels := sorted(labels)) or not set(labels) <= set(known):
        raise NloError(
            f"The judge {name!r} tells {', '.join(known)}, and the corpus has {', '.join(labels) or 'no labels'}. "
            "Give the corpus's labels the judge's names, or choose another evaluation.judge."
        )


def save(name: str, folder: str) -> None:
    for kind in ("AutoTokenizer", "AutoModelForSequenceClassification"):
        _load(kind, name).save_pretrained(folder)


@torch.inference_mode()
def judge(name: str, premises: Sequence[str], hypotheses: Sequence[str], device: torch.device) -> list[str]:
    tokeniser, model = _load("AutoTokenizer", name), _load("AutoModelForSequenceClassification", name).to(device).eval()
    order = sorted(range(len(premises)), key=lambda row: len(premises[row]) + len(hypotheses[row]))
    verdicts: dict[int, int] = {}
    for start in range(0, len(order), _BATCH):
        rows = order[start : start + _BATCH]
        pairs = [premises[row] for row in rows], [hypotheses[row] for row in rows]
        inputs = tokeniser(*pairs, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        verdicts.update(zip(rows, model(**inputs.to(device)).logits.argmax(1).tolist(), strict=True))
    return [spell(model.config.id2label[verdicts[row]]) for row in range(len(order))]


def _load(kind: str, name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise NloError(
            'A judge needs transformers. In a checkout of nlo, run `make install-all` or `pip install -e ".[hub]"`.'
        ) from error
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub, transformers and safetensors each have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise NloError(
            f"Cannot load the judge {name!r}. It should be the hub name or folder of a classifier of sentence pairs, "
            f"such as facebook/bart-large-mnli. ({reason})"
        ) from error
