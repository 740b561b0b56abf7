"""The low-rank mixture, and the GAN that starts from it."""

import json

import torch
from harness import objective_of, train_here

from nlo_core import OutlineModel
from nlo_core.networks.conditions import Condition
from nlo_core.networks.ppca import Ppca, PpcaSettings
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
    torch.testing.assert_close(start(noise, condition), noise)
    trained = OutlineModel.load(tmp_path / "run")._outlines.prior.prior
    torch.testing.assert_close(trained.mixture.axes, mixture._outlines.prior.prior.axes)
    assert not torch.allclose(trained(noise, condition), noise)
    assert len(OutlineModel.load(tmp_path / "run").interpolate(steps=3, seed=0)) == 3
    rows = json.loads((tmp_path / "run/report/metrics.json").read_text())["rows"]
    copies = {row["system"]: row["copy_rate"] for row in rows if row["decoding"] == "greedy"}
    assert abs(copies["noisy_vectors"] - copies["outlines"]) < 0.15
