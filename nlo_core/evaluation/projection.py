"""A map of vectors in two dimensions, and the way back from a place on it to a vector."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlo_core.settings.seeds import choose

_LANDMARKS, _AXES, _NEIGHBOURS = 2500, 50, 6
_EXPECTED_NEARBY = 5
"""A region counts as missed if it should hold this many generated points, and holds none."""


class Projection:
    """t-SNE lays out a sample of the vectors, and every other vector is put among its nearest ones there.

    That takes seconds where t-SNE on all would take minutes, and it can place a vector that comes later.
    """

    def __init__(self, vectors: Tensor) -> None:
        from sklearn.manifold import TSNE

        self._centre = vectors.mean(0)
        sample = vectors[choose(len(vectors), _LANDMARKS, 0, "landmarks")]
        self._landmarks = F.normalize(sample - self._centre)
        axes = torch.linalg.svd(self._landmarks, full_matrices=False).Vh[:_AXES]
        layout = TSNE(perplexity=min(30, (len(sample) - 1) / 3), max_iter=500, init="random", random_state=0)
        places = torch.from_numpy(layout.fit_transform((self._landmarks @ axes.T).numpy()))
        self._places = (places - places.mean(0)) / places.std().clamp(min=1e-6)

    def place(self, vectors: Tensor) -> np.ndarray:
        """Where each vector lies on the map: [rows, 2].

        Neighbours far from the nearest one on the map count less, so no point lands in a gap.
        """
        placed = []
        for block in F.normalize(vectors - self._centre).split(4096):
            similarities, rows = (block @ self._landmarks.T).topk(min(_NEIGHBOURS, len(self._places)))
            near = self._places[rows]
            weights = (10 * similarities - (near - near[:, :1]).square().sum(2) / 0.05).softmax(1)
            placed.append((weights.unsqueeze(2) * near).sum(1))
        return torch.cat(placed).numpy()


def vector_at(place: tuple[float, float], places: np.ndarray, vectors: Tensor) -> Tensor:
    """A mean of the vectors that lie nearest on the map. On a point, it is that point's own."""
    distances, rows = (
        (torch.from_numpy(places) - torch.tensor(place)).norm(dim=1).topk(min(4, len(places)), largest=False)
    )
    return F.normalize(1 / (distances + 1e-6).square(), 1, 0) @ vectors[rows]


def missed(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    """Which real points lie where the map has no generated ones, though by their number it should have several."""
    from scipy.spatial import KDTree

    count = min(len(real), round(_EXPECTED_NEARBY * len(real) / len(generated)) + 1)
    radius = KDTree(real).query(real, [count])[0][:, 0]
    return np.asarray(KDTree(generated).query(real)[0] > np.maximum(radius, 0.02))
