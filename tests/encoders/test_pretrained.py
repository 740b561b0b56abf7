import json
import shutil

import numpy as np
import pytest
import torch
from glue import write_glue
from harness import builder_for, flags, train_here, write_lines

from nlo_core import NloError, OutlineModel
from nlo_core.encoders import PRETRAINED_ENCODERS
from nlo_core.encoders.loading import load_encoder
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.evaluation.probes.fine_tuning import FineTuning, probe_tuned
from nlo_core.evaluation.probes.glue_files import read_glue
from nlo_core.events import ignore
from nlo_core.pipeline.settings import validate_settings
from nlo_core.settings.flat import flatten
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part

pytestmark = pytest.mark.hub
NAME = "sentence-transformers/all-MiniLM-L6-v2"
BERT, GPT = "google-bert/bert-base-uncased", "distilbert/distilgpt2"
SENTENCES = ["A man plays a guitar.", "Two dogs run."]


@pytest.fixture(scope="module")
def minilm():
    library = pytest.importorskip("sentence_transformers")
    try:
        return library.SentenceTransformer(NAME, device="cpu")
    except OSError as error:
        pytest.skip(f"cannot download {NAME}: {error}")


@pytest.fixture
def short_corpus(corpus, tmp_path):
    return write_lines(tmp_path / "short.txt", corpus.read_text().splitlines()[:260])


def test_a_hub_encoder_by_name(minilm, short_corpus, tmp_path):
    train_here(short_corpus, tmp_path / "run", {"encoder.name": NAME})
    model = OutlineModel.load(shutil.move(tmp_path / "run/model", tmp_path / "moved"))
    np.testing.assert_allclose(model.encode(SENTENCES), minilm.encode(SENTENCES), atol=1e-5)
    assert len(model.decode(minilm.encode(SENTENCES))) == 2
    assert not [file for file in (tmp_path / "moved").rglob("*") if file.suffix in (".bin", ".pt", ".pkl")]

    (encoder,) = (tmp_path / "moved").glob("encoder-*")
    shutil.rmtree(encoder)
    assert len(OutlineModel.load(tmp_path / "moved").sample(3)) == 3, "sampling does not load the encoder"


def test_batching_by_words_gives_the_librarys_vectors_in_order(minilm, corpus):
    sentences = [*corpus.read_text().splitlines()[:70], "日本語の文です", "?!"]
    np.testing.assert_allclose(HubEncoder(minilm).encode(sentences), minilm.encode(sentences), atol=1e-5)


def test_a_folder_is_copied_in_and_known_by_its_content(minilm, short_corpus, tmp_path):
    def encoder_key(folder):
        return builder_for(short_corpus, tmp_path / "cache", {"encoder.name": str(folder)}).plan.encoder.key

    minilm.save(str(first := tmp_path / "first"), create_model_card=False)
    key = train_here(short_corpus, tmp_path / "run", {"encoder.name": str(first)}).encoder.key
    second = first.rename(tmp_path / "second")
    np.testing.assert_allclose(
        OutlineModel.load(tmp_path / "run").encode(SENTENCES), minilm.encode(SENTENCES), atol=1e-5
    )
    assert encoder_key(second) == key
    (second / "config.json").write_text(json.dumps(json.loads((second / "config.json").read_text()) | {"x": 1}))
    assert encoder_key(second) != key


def test_what_is_no_encoder_is_refused_before_ray_starts(minilm, nlo, corpus, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    nlo("train", corpus, "--out", tmp_path / "run", *flags(), "--encoder", empty).refused("Cannot load the encoder")


def from_hub(name):
    library = pytest.importorskip("transformers")
    try:
        return library.AutoTokenizer.from_pretrained(name), library.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def copied_in(name, folder, **options):
    settings = validate_settings(flatten({"encoder": {"name": name, **options}}))
    PRETRAINED_ENCODERS["sentence-transformers"].copy_in(settings, {}, Location.parse(folder))
    return Part.open(Location.parse(folder))


@pytest.mark.parametrize(
    ("name", "layer", "pooling"),
    [(BERT, None, None), (BERT, 2, "first"), (GPT, None, "last"), (GPT, 1, "max")],
)
@torch.no_grad()
@pytest.mark.slow
def test_a_layer_and_a_pooling_give_the_models_own_states(tmp_path, name, layer, pooling):
    tokeniser, network = from_hub(name)
    encoder = load_encoder(copied_in(name, tmp_path, layer=layer, pooling=pooling).folder, torch.device("cpu"))
    for sentence, vector in zip(SENTENCES, encoder.encode(SENTENCES), strict=True):
        states = network(**tokeniser(sentence, return_tensors="pt"), output_hidden_states=True).hidden_states
        states = network.ln_f(states[layer][0]) if name == GPT and layer else states[layer or -1][0]
        pooled = {None: states.mean(0), "first": states[0], "last": states[-1], "max": states.amax(0)}
        np.testing.assert_allclose(vector, pooled[pooling], atol=1e-3)
    assert np.isfinite(encoder.encode([""])).all()
    shutil.rmtree(tmp_path)


def test_a_layer_that_the_model_lacks_is_refused(minilm, tmp_path):
    with pytest.raises(NloError, match="has 6 layers"):
        copied_in(NAME, tmp_path, layer=7)


@pytest.mark.parametrize(("name", "task"), [(NAME, "STS-B"), (GPT, "RTE")])
@pytest.mark.slow
def test_fine_tuning_learns_a_task(tmp_path, name, task):
    from_hub(name)
    part = copied_in(name, tmp_path / "encoder", layer=1)
    (dataset,) = read_glue(Location.parse(write_glue(tmp_path / "glue")), [task], 32)
    (row,) = probe_tuned(part, dataset, FineTuning(20, 1e-3), torch.device("cpu"), ignore)
    assert min(row["scores"].values()) > 0.9
    shutil.rmtree(tmp_path)
