"""Independent random streams, each a pure function of the run's seed and a name."""

import hashlib

import numpy as np


def derive_seed(seed: int, *names: str | int) -> int:
    digest = hashlib.blake2b(repr((seed, *names)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_stream(seed: int, *names: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *names))


def choose(total: int, count: int, seed: int, name: str) -> np.ndarray:
    """`count` distinct positions below `total`, ascending; all of them if there are no more than that."""
    if count >= total:
        return np.arange(total)
    return np.sort(random_stream(seed, name).choice(total, count, replace=False))
