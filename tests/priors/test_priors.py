import math

import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from nlo_core.corpus.shards import vector_column, write_shard
from nlo_core.corpus.survey import Survey
from nlo_core.events import ignore
from nlo_core.generation.systems import NoisyPrior
from nlo_core.metrics.moments import Moments
from nlo_core.networks.conditions import Condition
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.settings import validate_settings
from nlo_core.priors import PRIORS
from nlo_core.priors.gmm import Mixture
from nlo_core.priors.kind import sample_by_label
from nlo_core.settings.flat import flatten
from nlo_core.storage.location import Location
from nlo_core.training.batching import Labels, Shards
from nlo_core.training.checkpoints import CheckpointWriter
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import train
from nlo_core.training.workers import WorkerGroup, seeded_weights

ANGLES = torch.arange(6) * 2 * math.pi / 6
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
MIXTURE = CENTRES.repeat(500, 1) + 0.1 * torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))


def objective_on(vectors, folder, prior, changes):
    for split in ("train", "valid"):
        write_shard(folder / f"{split}/00000.parquet", pa.table({"vector": vector_column(vectors.numpy())}))
    Transform(vectors.shape[1]).save(folder / "part")
    data = TrainingData(Survey("", len(vectors), 0, [], False), {"vectors": folder, "transform": folder}, {}, folder)
    with seeded_weights(0, section := PRIORS[prior].section):
        return PRIORS[prior].objective(validate_settings(flatten({section: changes})), data, WorkerGroup())


def gan_on_the_mixture(folder, **changes):
    sizes = {"mixture": False, "layers": 4, "hidden": 48, "noise_size": 4, "penalty": 0.1, "batch_size": 128}
    rates = {"generator_learning_rate": 2e-3, "critic_learning_rate": 2e-3}
    return objective_on(MIXTURE, folder, "wgan", sizes | rates | changes)


def share_at_each_mode(prior):
    with torch.no_grad():
        return (torch.cdist(prior.sample(5000, torch.Generator().manual_seed(0)), CENTRES) < 0.4).float().mean(0)


def test_the_gan_covers_every_mode_of_a_mixture_that_a_gaussian_cannot_fit(tmp_path):
    gan = gan_on_the_mixture(Location.parse(tmp_path), steps=1000, average=0.99)
    curve = train("gan", gan, WorkerGroup(), CheckpointWriter(Location.parse(tmp_path / "checkpoints")), ignore)
    shares = share_at_each_mode(gan.average)
    assert shares.min() > 0.08
    assert shares.sum() > 0.75
    assert share_at_each_mode(Gaussian.fit(Moments.of([MIXTURE]))).sum() < 0.2
    assert gan.warning(curve[-1]) is None


def flow_on(vectors, folder, steps):
    changes = {"hidden": 64, "blocks": 2, "steps": steps, "learning_rate": 0.005, "average": 0.99}
    return objective_on(vectors, folder, "flow", changes)


def test_the_flow_and_the_mixture_cover_every_mode_too(tmp_path):
    matching = flow_on(MIXTURE, Location.parse(tmp_path), 1000)
    train("flow", matching, WorkerGroup(), CheckpointWriter(Location.parse(tmp_path / "checkpoints")), ignore)
    for prior in (matching.average, Mixture.fit([MIXTURE], [], 6, 2, 0.001, 0)):
        shares = share_at_each_mode(prior)
        assert shares.min() > 0.1
        assert shares.sum() > 0.8


def skewed(rows, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return 3 + torch.randn(rows, 5, generator=generator) @ torch.tensor([1.0, 0.5, 0.3, 0.2, 0]).diag().roll(1, 1).add(
        0.1
    )


def test_an_untrained_flow_and_a_mixture_of_low_rank_keep_the_covariance(tmp_path):
    vectors = skewed(10_000)
    for prior in (flow_on(vectors, Location.parse(tmp_path), 1).average, Mixture.fit([vectors], [], 3, 2, 1e-4, 0)):
        drawn = prior.sample(20_000, torch.Generator().manual_seed(1))
        assert_close(drawn.T.cov(), vectors.T.cov(), atol=0.04, rtol=0)
        assert_close(drawn.mean(0), vectors.mean(0), atol=0.04, rtol=0)


def test_a_mixture_keeps_labels_apart_and_draws_them_by_their_shares():
    mixture = Mixture.fit([skewed(3000), skewed(999) + 20, skewed(1) - 20], ["a", "b", "c"], 8, 2, 0.001, 0)
    assert mixture.shape.components == [6, 2, 1]
    for label, centre in enumerate([3, 23, -17]):
        drawn = mixture.sample(200, torch.Generator().manual_seed(0), Condition(torch.full([200], label)))
        assert (drawn - centre).abs().max() < 8
    share = (mixture.sample(4000, torch.Generator().manual_seed(0))[:, 0] > 13).float().mean()
    assert share.item() == pytest.approx(0.25, abs=0.03)


def test_a_label_with_one_sentence_is_not_that_sentence_again():
    lone = skewed(1) - 20
    mixture = Mixture.fit([skewed(3000), lone], ["a", "b"], 8, 2, 0.001, 0)
    drawn = mixture.sample(2000, torch.Generator().manual_seed(0), Condition(torch.ones(2000).long()))
    assert_close(drawn.std(0), skewed(3000).std(0), rtol=0.1, atol=0)


@pytest.mark.parametrize("place", [0, 17, 39])
def test_a_rare_label_is_found_wherever_it_stands_in_a_sorted_corpus(tmp_path, monkeypatch, place):
    monkeypatch.setattr("nlo_core.training.batching.WINDOW_ROWS", 200)
    folder = Location.parse(tmp_path)
    for number in range(40):
        label, value = ("rare", 1.0) if number == place else ("common", -1.0)
        vectors = vector_column(torch.full([100, 2], value).numpy())
        write_shard(folder / f"train/{number:05}.parquet", pa.table({"vector": vectors, "label": [label] * 100}))
    shards = Shards("train", vectors=folder, labels=Labels(folder, {"common": 3900, "rare": 100}))
    common, rare = sample_by_label(shards, 1000)
    assert (common.tolist(), rare.tolist()) == ([[-1, -1]] * 975, [[1, 1]] * 100)


def test_noise_is_added_unless_the_vector_was_steered():
    mixture = Mixture.fit([MIXTURE, MIXTURE], ["a", "b"], 2, 2, 0.001, 0)

    def added(*condition):
        clean, noisy = (
            NoisyPrior(mixture, r).sample(3000, torch.Generator().manual_seed(0), *condition) for r in (0, 2)
        )
        return (noisy - clean).std().item()

    assert added() == pytest.approx(2, rel=0.05)
    assert added(Condition(torch.ones(3000).long())) == 0


@pytest.mark.parametrize("modes", [1, 6])
def test_a_generator_that_repeats_a_few_vectors_draws_a_warning(tmp_path, modes):
    gan = gan_on_the_mixture(Location.parse(tmp_path))
    gan.average.sample = lambda count, _: CENTRES[torch.arange(count) % modes] + 1e-3 * torch.rand(count, 2)
    assert "collapsing" in gan.warning({"step": 500} | gan.validate())


def test_the_kept_generator_is_a_moving_average(tmp_path):
    gan = gan_on_the_mixture(Location.parse(tmp_path), average=0.9)
    kept, current = gan.average.layers[0].weight, gan.gan.generator.layers[0].weight
    before = kept.clone()
    gan.step(1000, next(gan.batches(0)))
    assert not torch.equal(current, before)
    assert_close(kept, 0.9 * before + 0.1 * current)


def test_the_gaussian_keeps_a_singular_covariance():
    torch.manual_seed(0)
    vectors = torch.randn(20_000, 2) @ torch.tensor([[1.0, 1, 0], [0, 0.5, -0.5]]) + 3
    drawn = Gaussian.fit(Moments.of(vectors.split(777))).sample(20_000, torch.Generator().manual_seed(1))
    assert_close(drawn.T.cov(), vectors.T.cov(), atol=0.04, rtol=0)
    assert_close(drawn.mean(0), vectors.mean(0), atol=0.04, rtol=0)


def test_standardised_vectors_have_unit_deviation_and_their_old_geometry():
    vectors = MIXTURE * torch.tensor([30, 1]) + 7
    scaled = Transform.fit(Moments.of([vectors]))(vectors)
    assert (scaled.mean().item(), scaled.square().mean().item()) == pytest.approx((0, 1), abs=1e-4)
    assert (scaled.std(0)[0] / scaled.std(0)[1]).item() == pytest.approx(30, rel=0.02)
