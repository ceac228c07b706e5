"""Uneven queries: class shares from a symmetric Dirichlet (Veilleux et al. 2021)."""

import numpy as np

_DRAWS_AT_ONCE = 32


def query_counts(
    rng: np.random.Generator, imbalance: float, total: int, room: np.ndarray, tries: int
) -> np.ndarray | None:
    """[ways] counts that sum to `total` and fit in `room`, or None if no draw did."""
    for _ in range(0, tries, _DRAWS_AT_ONCE):
        shares = rng.dirichlet(np.full(len(room), imbalance), _DRAWS_AT_ONCE)
        counts = np.diff(np.round(total * shares.cumsum(axis=1)), prepend=0).astype(int)
        if (fits := (counts <= room).all(axis=1)).any():
            return counts[fits.argmax()]
    return None
