import math

import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from nlo_core.config import GanSettings
from nlo_core.corpus.shards import vector_column, write_shard
from nlo_core.events import ignore
from nlo_core.metrics.moments import Moments
from nlo_core.priors.gaussian import Gaussian
from nlo_core.storage import Location
from nlo_core.training.adversarial import Adversarial
from nlo_core.training.batching import Shards
from nlo_core.training.loop import train
from nlo_core.training.team import Team
from nlo_core.transform import Transform

ANGLES = torch.arange(6) * 2 * math.pi / 6
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
MIXTURE = CENTRES.repeat(500, 1) + 0.1 * torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))


def gan_on_the_mixture(folder, **changes):
    write_shard(folder / "train/00000.parquet", pa.table({"vector": vector_column(MIXTURE.numpy())}))
    rates = {"generator_learning_rate": 2e-3, "critic_learning_rate": 2e-3}
    settings = GanSettings(layers=4, hidden=48, noise_size=4, penalty=0.1, batch_size=128, **rates | changes)
    return Adversarial(settings, 0, Transform(2), *[Shards("train", vectors=folder)] * 2, Team())


def share_at_each_mode(prior):
    with torch.no_grad():
        return (torch.cdist(prior.sample(5000, torch.Generator().manual_seed(0)), CENTRES) < 0.4).float().mean(0)


def test_the_gan_covers_every_mode_of_a_mixture_that_a_gaussian_cannot_fit(tmp_path):
    gan = gan_on_the_mixture(Location.parse(tmp_path), steps=1000, average=0.99)
    curve = train(gan, Team(), Location.parse(tmp_path / "checkpoints"), ignore)
    shares = share_at_each_mode(gan.game.average)
    assert shares.min() > 0.08
    assert shares.sum() > 0.75
    assert share_at_each_mode(Gaussian.fit(Moments.of([MIXTURE]))).sum() < 0.2
    assert gan.warning(curve[-1]) is None


@pytest.mark.parametrize("modes", [1, 6])
def test_a_generator_that_repeats_a_few_vectors_draws_a_warning(tmp_path, modes):
    gan = gan_on_the_mixture(Location.parse(tmp_path))
    gan.game.average.sample = lambda count, _: CENTRES[torch.arange(count) % modes] + 1e-3 * torch.rand(count, 2)
    assert "collapsing" in gan.warning({"step": 500} | gan.validate())


def test_the_kept_generator_is_a_moving_average(tmp_path):
    gan = gan_on_the_mixture(Location.parse(tmp_path), average=0.9)
    kept, current = gan.game.average.layers[0].weight, gan.game.generator.layers[0].weight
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
