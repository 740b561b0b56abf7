"""Whether vectors are like those that the decoder was trained on. It writes a fluent sentence for any vector at all."""

import numpy as np
import torch
from torch import Tensor

from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform

_SCALE_TOLERANCE, _FAR, _VARIANCE_FLOOR = 1.3, 3.0, 0.1


class Typicality:
    def __init__(self, transform: Transform, gaussian: Gaussian, held_out: Tensor | None = None) -> None:
        """A Gaussian that is fitted to few vectors finds any others far away. `held_out` ones show by how much."""
        self._transform, self._mean, root = transform, gaussian.mean.cpu(), gaussian.root.cpu()
        variances, self._axes = torch.linalg.eigh(root @ root)
        self._weights = 1 / (variances + _VARIANCE_FLOOR * variances.mean())
        self._usual_distance = float(variances @ self._weights)
        if held_out is not None:
            self._usual_distance = max(self._usual_distance, float(self._distances(held_out).mean()))
        spread = transform.undo(root) - transform.mean
        self._usual_length = float((transform.undo(self._mean[None]).square().sum() + spread.square().sum()).sqrt())

    def unusual(self, vectors: np.ndarray) -> np.ndarray:
        """Which rows lie far outside the training vectors, by their Mahalanobis distance."""
        return np.asarray(self._distances(torch.tensor(vectors)) > _FAR * self._usual_distance)

    def _distances(self, vectors: Tensor) -> Tensor:
        return ((self._transform(vectors) - self._mean) @ self._axes).square() @ self._weights

    def warning(self, vectors: np.ndarray) -> str | None:
        """`vectors` are as the encoder would give them."""
        if not len(vectors := vectors[vectors.any(1)]):  # a row of zeros stands for a blank line
            return None
        length = float(np.median(np.linalg.norm(vectors, axis=1)))
        tolerance = _SCALE_TOLERANCE if len(vectors) >= 10 else 2  # one vector's length may vary more than a median
        if not 1 / tolerance < length / self._usual_length < tolerance:
            if (vectors == vectors.round()).all() and length:
                cause = "They look quantised, as int8 or binary: convert them back to floats"
            elif abs(length - 1) < 0.01:
                cause = "They look normalised: give them as the encoder does, or train on normalised ones"
            elif abs(self._usual_length - 1) < 0.01:
                cause = "The training vectors were normalised: divide each by its length"
            else:
                cause = "Check that they come from the same encoder, unscaled"
            lengths = f"a length of {length:.3g} against {self._usual_length:.3g}"
            return f"These vectors are unlike the training ones in scale: {lengths}. {cause}."
        if (share := float(self.unusual(vectors).mean())) > 0.2:
            return (
                f"{share:.0%} of these vectors point in directions unlike the training ones, so their text may be "
                "unrelated to them. They may come from another encoder, or from another kind of text."
            )
        return None
