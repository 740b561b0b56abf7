"""The low-rank mixture, and the GAN that starts from it."""

import json

import pytest
import torch
from harness import objective_of, request_for, train_here, verdicts, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import identity
from nlo_core.events import ignore
from nlo_core.metrics.moments import Moments
from nlo_core.metrics.two_sample import classifier_accuracy
from nlo_core.networks.conditions import Condition
from nlo_core.networks.ppca import Ppca, PpcaSettings
from nlo_core.networks.sphere import Sphere
from nlo_core.networks.transform import Transform
from nlo_core.training.workers import WorkerGroup


def flat_piece(rows, seed, width=40):
    """Points near a plane of their own."""
    generator = torch.Generator().manual_seed(seed)
    centre, plane = 5 * torch.randn(width, generator=generator), torch.randn(2, width, generator=generator)
    points = centre + torch.randn(rows, 2, generator=generator) @ plane
    return points + 0.01 * torch.randn(rows, width, generator=generator), centre, plane


def off_the_plane(points, centre, plane):
    basis = torch.linalg.qr(plane.T).Q
    return ((points - centre) - (points - centre) @ basis @ basis.T).norm(dim=1)


def test_each_label_follows_its_own_directions():
    pieces = [flat_piece(300, seed) for seed in range(3)]
    settings = PpcaSettings(rows=300, rank=2, residual=1)
    mixture = Ppca.fit([points for points, *_ in pieces], dict.fromkeys("abc", 300), settings, 0)
    for label, (points, centre, plane) in enumerate(pieces):
        drawn = mixture.sample(4000, torch.Generator().manual_seed(0), Condition(torch.full([4000], label)))
        assert off_the_plane(drawn, centre, plane).max() < 0.2
        torch.testing.assert_close(drawn.T.cov(), points.T.cov(), rtol=0.1, atol=0.3)


def test_with_no_labels_clusters_find_the_pieces():
    pieces = [flat_piece(200, seed) for seed in range(3)]
    mixture = Ppca.fit([torch.cat([points for points, *_ in pieces])], {}, PpcaSettings(rows=40, rank=4), 0)
    drawn = mixture.sample(3000, torch.Generator().manual_seed(0))
    distances = torch.stack([off_the_plane(drawn, centre, plane) for _, centre, plane in pieces])
    assert distances.min(0).values.max() < 0.2
    assert distances.argmin(0).bincount().min() > 900


def test_it_does_not_hold_the_training_vectors():
    groups = [torch.randn(rows, 200, generator=torch.Generator().manual_seed(rows)) for rows in (1, 2, 12, 60)]
    mixture = Ppca.fit(groups, dict.fromkeys("abcd", 1), PpcaSettings(rows=60, rank=256), 0)
    for group, mean, axes in zip(groups, mixture.means, mixture.axes, strict=True):
        basis = torch.linalg.qr(axes[axes.any(1)].T).Q
        left = (group - mean) - (group - mean) @ basis @ basis.T
        assert (left.norm(dim=1) / group.norm(dim=1)).min() > 0.3


def test_the_gan_starts_as_the_mixture_and_the_report_has_the_control(corpus, tmp_path):
    plan = train_here(corpus, tmp_path / "run", {"gan.mixture": True, "other_priors": "ppca"})
    start, mixture = objective_of(plan, "gan", WorkerGroup()).average, OutlineModel.load(tmp_path / "run", prior="ppca")
    noise, condition = start.draw(5, torch.Generator().manual_seed(0), Condition())
    torch.testing.assert_close(start(noise, condition), start.sphere(noise))
    trained = OutlineModel.load(tmp_path / "run")._outlines.prior.prior
    torch.testing.assert_close(trained.mixture.axes, mixture._outlines.prior.prior.axes)
    assert not torch.allclose(trained(noise, condition), start.sphere(noise))
    assert len(OutlineModel.load(tmp_path / "run").interpolate(steps=3, seed=0)) == 3
    rows = json.loads((tmp_path / "run/report/metrics.json").read_text())["rows"]
    copies = {row["system"]: row["copy_rate"] for row in rows if row["decoding"] == "greedy"}
    assert abs(copies["noisy_vectors"] - copies["outlines"]) < 0.15


@pytest.mark.parametrize("whiten", [0, 0.5])
def test_the_sphere_gives_any_vector_the_encoders_length_and_leaves_real_ones_alone(whiten):
    generator = torch.Generator().manual_seed(0)
    raw = torch.randn(500, 6, generator=generator) * torch.arange(1, 7) + 2
    real = 3 * torch.nn.functional.normalize(raw, dim=1)
    transform = Transform.fit(Moments.of([real]), whiten)
    sphere = Sphere.fit(real, transform)
    torch.testing.assert_close(sphere(transform(real)), transform(real), atol=1e-4, rtol=0)
    lengths = transform.undo(sphere(torch.randn(4, 5, 6, generator=generator))).norm(dim=-1)
    torch.testing.assert_close(lengths, torch.full((4, 5), 3.0))
    assert Sphere.fit(raw, transform) is None


def test_the_classifier_sees_a_difference_that_the_mean_and_the_covariance_lack():
    generator = torch.Generator().manual_seed(0)
    real, more = torch.randn(2, 4000, 4, generator=generator).sign()
    assert classifier_accuracy(real[:3000], real[3000:], more) == pytest.approx(0.5, abs=0.04)
    assert classifier_accuracy(real[:3000], real[3000:], torch.randn(4000, 4, generator=generator)) > 0.8


@pytest.mark.parametrize("prior", ["ppca", "wgan"])
@pytest.mark.slow
def test_a_mixture_that_copies_is_widened_until_it_is_within_the_limit(tmp_path, prior):
    few = write_lines(tmp_path / "few.txt", sorted(set(verdicts(60))) * 12 + verdicts(200, seed=1))
    changes = {"prior": prior, "tokeniser.kind": "word", "ppca.scale": 0.5, "decoder.noise": 0.1}
    changes |= {
        "encoder.steps": 300,
        "decoder.steps": 200,
        "encoder.learning_rate": 0.02,
        "decoder.learning_rate": 0.02,
    }
    changes |= {"gan.mixture": True, "gan.sphere": False, "gan.steps": 2} if prior == "wgan" else {}

    def copies(limit):
        plan = train_here(
            few, tmp_path / str(limit), changes | {"sampling.max_copies": limit}, cache=tmp_path / "cache"
        )
        known = set(map(identity, sample_texts(plan.corpus.folder, "train", 1000)))
        samples = OutlineModel.load(tmp_path / str(limit)).sample(1000, temperature=0, seed=0)
        return sum(identity(sample) in known for sample in samples) / len(samples)

    free = copies(None)
    assert free > 0.3
    assert 0.1 * free < copies(limit := round(0.7 * free, 2)) < limit
    assert "takes copies from" in (tmp_path / f"{limit}/report/report.html").read_text()
    assert copies(0.999) == free


def test_pairs_and_codes_start_from_noise_unless_the_mixture_is_asked_for(corpus, pairs, tmp_path):
    def has_mixture(text, changes):
        return request_for(text, tmp_path, changes, base={}).plan(ignore).settings.gan.mixture

    assert has_mixture(corpus, {})
    assert has_mixture(pairs, {"gan.mixture": True})
    assert not any(
        [has_mixture(pairs, {}), *(has_mixture(corpus, {key: 4}) for key in ("gan.codes", "gan.noise_size"))]
    )
