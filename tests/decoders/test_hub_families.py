"""A hub model gives the logits that `transformers` gives, or is refused by name. The models are tiny and random."""

import pytest
import torch
from harness import demo_lines
from tiny_models import save_tiny
from torch.nn import functional as F
from torch.testing import assert_close

from nlo_core.baselines import BASELINES
from nlo_core.decoders.loading import decoder_kind, load_decoder
from nlo_core.errors import NloError
from nlo_core.generation import writer
from nlo_core.generation.strategy import Strategy
from nlo_core.networks.causal_lm import NEVER
from nlo_core.networks.decoder import Decoder, previous_tokens
from nlo_core.networks.lexical import Lexical
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.workers import Draws, WorkerGroup

transformers = pytest.importorskip("transformers")

HEADS = {"num_key_value_heads": 1, "head_dim": 8}
LINEAR = {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")}
LINEAR |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")}
FAMILIES = {
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "llama": HEADS,
    "mistral": HEADS | {"sliding_window": 3},
    "qwen3": HEADS,
    "phi": {},
    "olmo2": HEADS,
    "granite": HEADS | {"logits_scaling": 8},
    "cohere": HEADS | {"logit_scale": 1 / 16},
    "gemma2": HEADS | {"final_logit_softcapping": 2.0, "sliding_window": 3},
    "gemma3_text": HEADS | {"sliding_window": 3},
    "lfm2": HEADS | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": HEADS | LINEAR | {"layer_types": ["linear_attention", "full_attention"]},
}


def tiny(folder, family, **more):
    """Its weights are so large that its logits reach a cap."""
    return save_tiny(folder / family, family, initializer_range=0.5, **FAMILIES.get(family, {}) | more)


def fetched(name, folder, role="decoder"):
    """The model as a run has it, once it has been fetched, stored and opened again."""
    part, settings = Location.parse(folder / role), resolve_settings("demo", {f"{role}.name": name})
    if role == "gpt":
        BASELINES["gpt"].download(settings, part)
        return BASELINES["gpt"].load_decoder(Part.open(part), None)
    decoder_kind(name).download(settings, part)
    return load_decoder(Part.open(part), None)


def batch(decoder):
    ids = decoder.tokeniser.encode(demo_lines(3))
    return torch.zeros(3, 1), torch.tensor([each[: min(map(len, ids))] for each in ids])


@pytest.mark.parametrize(
    ("family", "role"),
    [*((family, "decoder") for family in FAMILIES), ("granite", "gpt"), ("gemma2", "gpt"), ("lfm2", "gpt")],
)
def test_logits_steps_and_the_loss_are_the_librarys(tmp_path, family, role):
    decoder = fetched(name := tiny(tmp_path, family), tmp_path, role)
    vectors, tokens = batch(decoder)
    library = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    logits = library(decoder.native[previous_tokens(tokens)]).logits.transpose(0, 1)
    expected, ours = logits[..., decoder.native], decoder.logits(vectors, tokens)
    written = ours > NEVER / 2
    assert written.float().mean() > 0.98
    assert_close(ours[written], expected[written], atol=1e-3, rtol=1e-3)
    assert_close(Decoder.logits(decoder, vectors, tokens), ours, atol=1e-3, rtol=1e-3)

    rows = torch.tensor([2, 2, 0])  # as beam search reorders them
    state = decoder.start(vectors)
    for previous in previous_tokens(tokens).T[:2]:
        state = decoder.step(previous, state)[1]
    assert_close(decoder.step(tokens[rows, 1], decoder.select(state, rows))[0], ours[2, rows], atol=1e-3, rtol=1e-3)

    loss = F.cross_entropy(logits.flatten(0, 1), decoder.native[tokens].T.flatten(), reduction="sum")
    assert_close(decoder.loss(vectors, tokens, torch.full([3], tokens.shape[1])), loss, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("family", ["granite", "gemma2"])
def test_training_and_the_lexical_term_use_the_same_logits_as_sampling(tmp_path, family, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that no CPU rounds to bfloat16
    network = fetched(tiny(tmp_path, family), tmp_path)
    lexical, (_, tokens) = Lexical(network, 1), batch(network)
    lexical.token_vectors.normal_()
    vectors, lengths = torch.ones(3, 1), torch.full([3], tokens.shape[1])
    for decoder in (network, lexical):
        for draws in (None, Draws(WorkerGroup(), 3, 0)):  # the sampled softmax has every token until it is prepared
            assert_close(decoder.loss(vectors, tokens, lengths, draws), Decoder.loss(decoder, vectors, tokens, lengths))


@pytest.mark.parametrize("role", ["decoder", "gpt"])
@pytest.mark.parametrize(
    ("family", "more", "reason"),
    [
        ("hyperclovax", HEADS | {"logits_scaling": 4.0}, "changes its logits"),  # it multiplies, where Granite divides
        ("bert", {}, "reads ahead"),
    ],
)
def test_a_model_that_would_give_other_logits_is_refused_by_name(tmp_path, family, more, reason, role):
    with pytest.raises(NloError, match=f"{family}.*{reason}"):
        fetched(tiny(tmp_path, family, **more), tmp_path, role)


@pytest.mark.parametrize("role", ["decoder", "gpt"])
def test_a_tokeniser_may_exceed_the_embeddings_only_by_special_tokens(tmp_path, role):
    pieces = transformers.AutoTokenizer.from_pretrained(name := tiny(tmp_path, "llama"))
    pieces.add_tokens(["<image>"], special_tokens=True)
    pieces.save_pretrained(name)
    decoder = fetched(name, tmp_path, role)
    logits = decoder.logits(torch.zeros(1, 1), torch.tensor(decoder.tokeniser.encode(["an <image> here"])))
    assert logits.shape[2] == len(pieces) + 2
    assert (logits[..., -1] < NEVER / 2).all()

    pieces.add_tokens(["newword"])
    pieces.save_pretrained(name)
    with pytest.raises(NloError, match=r"llama.*embeddings for only"):
        fetched(name, tmp_path / "again", role)


def test_a_batch_leaves_room_for_its_attention_cache(tmp_path, monkeypatch):
    network = fetched(tiny(tmp_path, "llama"), tmp_path)
    network.max_tokens = 10
    decoder, started = Lexical(network, 1), []
    layers, head, float32 = 2, 8, 4
    assert decoder.cache_bytes == 10 * layers * 2 * head * float32
    vectors = torch.randn(20, 1)
    whole = writer.Writer(decoder).write(vectors, Strategy(1.0), torch.Generator().manual_seed(0))
    monkeypatch.setattr(writer, "_CPU_CACHE_BYTES", 8 * decoder.cache_bytes)
    monkeypatch.setattr(decoder, "start", lambda rows: started.append(len(rows)) or Lexical.start(decoder, rows))
    assert writer.Writer(decoder).write(vectors, Strategy(1.0), torch.Generator().manual_seed(0)) == whole
    writer.Writer(decoder).write(vectors[:3], Strategy(beam=4), torch.Generator())
    assert started == [8, 8, 4, 2, 1]
