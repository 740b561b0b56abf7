"""A real S3 server on loopback, 30 ms away."""

import gzip
import io
import itertools
import pickle
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import TINY_FILE, demo_lines
from relay import relay_to
from servers import s3_server

from nlo_core import OutlineModel
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.shards import sample_rows, vector_column, write_shard
from nlo_core.errors import NloError
from nlo_core.settings.seeds import choose
from nlo_core.storage import remote
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.storage.location import Location
from nlo_core.training.batching import Shards


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("s3"), "bucket") as variables,
        relay_to(variables["AWS_ENDPOINT_URL"], delay=0.03) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (variables | {"AWS_ENDPOINT_URL": relay.url}).items():
            patch.setenv(name, value)
        yield relay


@pytest.fixture
def bucket(network):
    return Location.parse("s3://bucket")


def test_a_large_upload_goes_in_pieces_and_arrives_whole(bucket, monkeypatch):
    monkeypatch.setattr("nlo_core.storage.location._UPLOAD_BYTES", 1000)
    (bucket / "pieces").write_bytes(content := bytes(range(256)) * 10)
    with (bucket / "pieces").as_local_file() as path, open(path, "rb") as copy:
        assert copy.read() == content


@pytest.mark.parametrize("secret", ["hidden", "hid/den+1"])
def test_an_address_with_a_secret_key_is_refused_without_showing_it(network, secret):
    with pytest.raises(NloError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        Location.parse(f"s3://me:{secret}@bucket/run")
    assert secret not in str(refusal.value)
    assert Location.parse("s3://bucket/at 10:30/me@home").name == "me@home"


def test_a_pickled_location_has_no_credentials(bucket):
    options = bucket.filesystem.__reduce__()[1][0]
    assert not any(options[name] for name in ("access_key", "secret_key", "session_token"))


def packed(name, lines):
    text, stream = "\n".join(lines).encode(), io.BytesIO()
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"text": lines, "id": range(len(lines))}), stream, row_group_size=2000)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("corpus.txt", text)
    else:
        stream.write(gzip.compress(text, 1) if name.endswith(".gz") else text)
    return stream.getvalue()


@pytest.mark.parametrize("name", ["big.txt", "big.txt.gz", "big.parquet", "big.zip"])
def test_a_corpus_of_4_mb_takes_few_requests(network, bucket, name):
    lines = [f"Sentence {number} is{' very' * 20} long." for number in range(36_000)]
    (bucket / name).write_bytes(packed(name, lines))
    network.reset()
    assert list(Source(f"s3://bucket/{name}").sentences()) == lines
    assert len(network.requests) <= 15


def test_any_seeks_and_reads_give_a_local_files_bytes(bucket, monkeypatch):
    monkeypatch.setattr(remote, "_BLOCK_BYTES", 4096)
    rng = random.Random(0)
    (bucket / "bytes").write_bytes(content := rng.randbytes(30_000))
    local = io.BytesIO(content)
    with (bucket / "bytes").reading() as stream:
        for _ in range(200):
            place, size = rng.choice([(rng.randrange(31_000), 0), (-rng.randrange(30_000), 2)]), rng.randrange(9000)
            assert stream.seek(*place) == local.seek(*place)
            assert stream.read(size) == local.read(size)


@pytest.mark.parametrize("name", ["my corpus.txt", "résumé.txt", "take #2.txt", "100% new+old.txt", "why?.txt"])
def test_a_key_is_taken_as_it_is_typed(bucket, name):
    (bucket / "names" / name).write_bytes(b"It is here.")
    assert str(Location.parse(address := f"s3://bucket/names/{name}")) == address
    assert list(Source(address).sentences()) == ["It is here."]


def test_escapes_and_options_are_still_a_uris(bucket):
    location = Location.parse("s3://bucket/a%20b?region=eu-west-1")
    assert (location.path, location.filesystem.region) == ("bucket/a b", "eu-west-1")


def write_shards(folder):
    for shard in range(6):
        ids = np.arange(3000) + 3000 * shard
        vectors = vector_column(np.random.default_rng(shard).normal(size=(3000, 64)))
        write_shard(folder / f"train/{shard:05}.parquet", pa.table({"id": ids, "vector": vectors}))
    return folder


def test_footers_and_windows_are_fetched_many_at_once(network, bucket, tmp_path):
    near, far = (write_shards(folder) for folder in (Location.parse(tmp_path), bucket / "shards"))
    network.reset()
    shards = Shards("train", vectors=far)
    assert network.most_at_once > 1
    network.reset()
    assert next(shards.batches(8, 0)).vectors.equal(next(Shards("train", vectors=near).batches(8, 0)).vectors)
    assert network.most_at_once > 1


def test_a_warm_cache_spares_a_window_every_request(network, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.training.batching.WINDOW_ROWS", 4000)
    monkeypatch.setenv("NLO_CACHE_DIR", str(tmp_path / "cache"))
    near, far = (write_shards(folder) for folder in (Location.parse(tmp_path), bucket / "cached"))

    def epoch(shards):
        return torch.cat([batch.vectors for batch in itertools.islice(shards.batches(500, 0), 40)])

    for mapped_from in (2**40, 0):  # read from copies of the shards, and then from decoded vectors
        monkeypatch.setattr("nlo_core.training.batching.CACHED_FROM_BYTES", mapped_from)
        shards, expected = Shards("train", vectors=far), epoch(Shards("train", vectors=near))
        assert epoch(shards).equal(expected)
        network.reset()
        assert epoch(shards).equal(expected)
        assert network.requests == []


def test_a_small_sample_fetches_only_its_row_groups(network, bucket):
    folder = write_shards(bucket / "sampled")
    for count in (5000, 3):
        network.reset()
        assert sample_rows(folder, "train", ["id", "vector"], count, 1)["id"].to_pylist() == list(
            choose(18_000, count, 1, "train")
        )
    assert network.received < sum(folder.sizes().values()) / 2


@pytest.mark.fault
def test_a_store_that_was_never_reached_is_not_waited_for(network):
    network.cut(remote.RETRY_SECONDS / 2)
    try:
        with pytest.raises(NloError, match="Cannot open s3://other/corpus"):
            Location.parse("s3://other/corpus")
    finally:
        network.cut(0)


@pytest.mark.fault
def test_an_outage_that_does_not_end_is_an_error(network, bucket, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.5)
    network.cut(60)
    try:
        with pytest.raises(OSError, match="NETWORK_CONNECTION"):
            (bucket / "anything").read_bytes()
    finally:
        network.cut(0)


def test_a_lease_that_is_read_while_it_is_renewed_is_not_taken_for_free(tmp_path):
    (file := Location.parse(tmp_path / "lock")).write_bytes(b'{"token": "cut sho')
    threading.Timer(0.5, file.write_bytes, [b'{"token": "cut shor']).start()
    with pytest.raises(LeaseHeldError, match="another process"), lease(file, file.parent):
        pass


@pytest.mark.fault
def test_reads_writes_and_a_lease_outlast_an_outage_of_20_seconds(network, bucket):
    folder = pickle.loads(pickle.dumps(write_shards(bucket / "outage")))  # as a worker gets it
    (folder / "old").write_bytes(b"old")

    def take_lease():
        with lease(folder / "lock", folder):
            pass

    with lease(folder / "lock", folder), ThreadPoolExecutor(5) as threads:
        network.cut(20)
        waiter, written = threads.submit(take_lease), threads.submit((folder / "new").write_bytes, b"new")
        read, listed = threads.submit((folder / "old").read_bytes), threads.submit(folder.children)
        assert threads.submit(Shards, "train", vectors=folder).result().rows == 18_000
        assert isinstance(waiter.exception(), LeaseHeldError)
    assert (read.result(), written.result(), (folder / "new").read_bytes()) == (b"old", None, b"new")
    assert "old" in [child.name for child in listed.result()]


@pytest.mark.fault
def test_a_run_on_s3_outlasts_an_outage_of_20_seconds(network, bucket, tmp_path):
    def train(out):
        return OutlineModel.train(demo_lines(800), out=out, preset="demo", config=TINY_FILE)

    network.reset()
    with ThreadPoolExecutor(1) as threads:
        training = threads.submit(train, "s3://bucket/run")
        while not training.done() and not any(b"checkpoints" in request for request in network.requests):
            threading.Event().wait(0.05)
        assert not training.done(), training.exception()
        network.cut(20)
        training.result()
    assert OutlineModel.load("s3://bucket/run").sample(5, seed=0) == train(tmp_path).sample(5, seed=0)
