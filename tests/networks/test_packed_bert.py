"""The forward pass with no padding, against the library's own."""

import numpy as np
import pytest
import torch
from harness import demo_lines
from tiny_models import save_tiny

from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.networks.packed_bert import can_pack

SENTENCES = [*demo_lines(200), "?", "a long one " * 30]


def library_model(folder, architecture, **options):
    """Its weights are large and its biases are not zero, so that attention and each bias make a difference."""
    library = pytest.importorskip("sentence_transformers")
    model = library.SentenceTransformer(save_tiny(folder, architecture, causal=False, **options), device="cpu")
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize(
    ("architecture", "options", "packed"),
    [
        ("bert", {}, True),
        ("camembert", {}, True),
        ("roberta", {}, True),
        ("xlm-roberta", {}, True),
        ("bert", {"hidden_act": "relu"}, False),
        ("bert", {"is_decoder": True}, False),
        ("mpnet", {}, False),
    ],
)
def test_the_vectors_are_the_librarys_before_and_after_saving(tmp_path, architecture, options, packed):
    model = library_model(tmp_path / "tiny", architecture, **options)
    expected = model.encode(SENTENCES)
    assert can_pack(model.transformers_model) == packed
    encoder = HubEncoder(model)
    np.testing.assert_allclose(encoder.encode(SENTENCES), expected, atol=2e-5)
    np.testing.assert_allclose(encoder.approximate(SENTENCES), expected, atol=0.1)
    encoder.save(str(tmp_path / "saved"))
    np.testing.assert_allclose(
        type(model)(str(tmp_path / "saved"), device="cpu").encode(SENTENCES), expected, atol=2e-5
    )


def test_an_adapter_is_not_left_out(tmp_path):
    peft, model = pytest.importorskip("peft"), library_model(tmp_path, "bert")
    without = model.encode(SENTENCES)
    model.add_adapter(peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False, lora_alpha=32))
    expected = model.encode(SENTENCES)
    assert np.abs(expected - without).max() > 0.01
    np.testing.assert_allclose(HubEncoder(model).encode(SENTENCES), expected, atol=2e-5)
