"""The explorer's map of vectors."""

import torch

from nlo_core.evaluation.projection import Projection, missed, vector_at


def test_the_map_keeps_clusters_apart_and_shows_the_one_that_was_missed():
    torch.manual_seed(0)
    centres = 5 * torch.randn(3, 16)
    real, generated = centres.repeat(100, 1) + torch.randn(300, 16), centres[:2].repeat(50, 1) + torch.randn(100, 16)
    projection = Projection(torch.cat([real, generated]))
    places = projection.place(real)
    lost = missed(places, projection.place(generated)).reshape(100, 3).mean(0)
    assert lost[2] > 0.9 > 0.1 > lost[:2].max()
    assert (vector_at(tuple(places[7]), places, real) - real[7]).norm() < 0.1
