import json
import shutil

import numpy as np
import pytest
from harness import builder_for, flags, train_here, write_lines

from nlo_core import OutlineModel

pytestmark = pytest.mark.hub
NAME = "sentence-transformers/all-MiniLM-L6-v2"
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
