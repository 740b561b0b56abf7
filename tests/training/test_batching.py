import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.corpus import shards
from nlo_core.corpus.tokenisers import END
from nlo_core.storage.location import Location
from nlo_core.training import batching, node_cache
from nlo_core.training.batching import Shards, Window
from nlo_core.training.workers import WorkerGroup


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Row i has the vector [i] and the token i + 2, repeated. It takes several shards, groups and windows."""
    monkeypatch.setattr(shards, "GROUP_ROWS", 32)
    monkeypatch.setattr(batching, "WINDOW_ROWS", 200)
    folder = Location.parse(tmp_path)
    for number, ids in enumerate(np.split(np.arange(700), [250, 260])):
        tokens = shards.token_column([[i + 2] * (1 + i * 7 % 20) + [END] for i in ids.tolist()])
        table = pa.table({"id": ids, "tokens": tokens, "vector": shards.vector_column(ids[:, None])})
        shards.write_shard(folder / "train" / f"{number:05}.parquet", table)
    return Shards("train", tokens=folder, vectors=folder)


def ids_of(batches, count):
    return [batch.vectors[:, 0].long().tolist() for batch in itertools.islice(batches, count)]


def test_an_epoch_has_every_row_once_with_its_own_vector(data):
    seen, real, padded = [], 0, 0
    for batch in data.batches(16, seed=0):
        assert torch.equal(batch.tokens[:, 0] - 2, batch.vectors[:, 0].long())
        assert torch.equal((batch.tokens != END).sum(1) + 1, batch.lengths)
        seen += batch.vectors[:, 0].tolist()
        real, padded = real + batch.lengths.sum(), padded + batch.tokens.numel()
        if len(seen) >= 700:
            break
    assert sorted(seen) == list(range(700))
    assert real / padded > 0.85


def test_a_batch_is_a_function_of_the_seed_and_the_step(data):
    unbroken = ids_of(data.batches(16, seed=0), 120)
    for start in (1, 13, 47, 100):
        assert ids_of(data.batches(16, 0, start), 20) == unbroken[start : start + 20]
    assert ids_of(data.batches(16, seed=1), 5) != unbroken[:5]


@given(st.lists(st.sampled_from([2, 3, 10, 500]), min_size=1, max_size=60), st.integers(1, 20))
def test_no_batch_is_empty_however_uneven_the_lengths(lengths, size):
    window, count = Window(len(lengths), None, np.cumsum([0, *lengths]), None), -(-len(lengths) // size)
    batches = window.cut(count, size, np.random.default_rng(0))
    assert len(batches) == count
    assert all(len(batch) for batch in batches)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "CACHED_FROM_BYTES", 0)
    monkeypatch.setenv("NLO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/vectors"


def test_workers_shares_from_the_cache_make_up_the_same_global_batch(data, tmp_path, request, monkeypatch):
    whole, cache = ids_of(data.batches(16, seed=0), 100), request.getfixturevalue("cache")
    for rank in range(3):
        cached = Shards("train", tokens=Location.parse(tmp_path), vectors=Location.parse(tmp_path))
        own = ids_of(cached.batches(16, 0, share=WorkerGroup(rank, 3).local_rows), 100)
        assert own == [rows[rank::3] for rows in whole]
        monkeypatch.setattr(node_cache, "vector_matrix", lambda *_: pytest.fail("it decoded a row group again"))
    assert sum(file.stat().st_size for file in cache.iterdir()) == 700 * 2


def test_the_cache_keeps_to_its_limit_and_outlives_damage_and_rewritten_shards(data, cache, tmp_path, monkeypatch):
    def epoch():
        return sorted(row for batch in data.scan(700) for row in batch.vectors[:, 0].tolist())

    monkeypatch.setenv("NLO_CACHE_GB", "1e-6")
    assert epoch() == list(range(700))
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) <= 1000
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-2])
    assert epoch() == list(range(700))
    for name in shards.shard_names(folder := Location.parse(tmp_path), "train"):
        table = shards.read_shard(folder / name)
        ones = shards.vector_column(np.ones((len(table), 1)))
        shards.write_shard(folder / name, table.drop_columns("vector").append_column("vector", ones))
    assert epoch() == [1] * 700
