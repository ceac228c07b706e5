"""Episodes, each a pure function of the seed, the data set and its index."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import content_key
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet

# An episode may try far longer than the check did, so what passes the check does not fail later.
_TRIES_IN_CHECK, _TRIES_IN_EPISODE = 1024, 2**20
_DRAWS_AT_ONCE = 32


@dataclass(frozen=True, kw_only=True)
class EpisodeSpec:
    seed: int
    ways: int
    shots: int
    queries: int
    imbalance: float | None = None

    def key(self, images: ImageSet) -> str:
        """Results with the same key share their episodes, and can be paired."""
        uneven = () if self.imbalance is None else (self.imbalance,)
        sizes = (self.ways, self.shots, self.queries)
        return content_key(self.seed, images.fingerprint, *sizes, *uneven)

    def check(self, images: ImageSet, name: str) -> None:
        if len(images.counts) < self.ways:
            raise InputError(
                f"{name} has {len(images.counts)} class(es), and an episode needs {self.ways}. "
                "Lower eval.ways."
            )
        needed = self.shots + self.queries
        if short := [f"'{label}' has {n}" for label, n in images.counts.items() if n < needed]:
            raise InputError(
                f"{name}: each class needs {needed} images ({self.shots} shots + {self.queries} "
                f"queries), but class {name_some(short)}. Add images, lower eval.shots or "
                "eval.queries, or leave the class out with ::classes=."
            )
        if self.imbalance is not None:
            smallest = np.sort(list(images.counts.values()))[: self.ways]
            self.uneven_counts(0, smallest, name, _TRIES_IN_CHECK)

    def uneven_counts(self, seed: int, sizes: np.ndarray, name: str, tries: int) -> np.ndarray:
        """The number of queries from each of the classes that hold `sizes` images.

        Their shares come from a symmetric Dirichlet (Veilleux et al. 2021), until they fit.
        """
        rng, total = np.random.default_rng(seed), self.ways * self.queries
        for _ in range(0, tries, _DRAWS_AT_ONCE):
            shares = rng.dirichlet(np.full(len(sizes), self.imbalance), _DRAWS_AT_ONCE)
            counts = np.diff(np.round(total * shares.cumsum(axis=1)), prepend=0).astype(int)
            if (fits := (counts <= sizes - self.shots).all(axis=1)).any():
                return counts[fits.argmax()]
        raise InputError(
            f"{name}: classes of {name_some(sizes)} images can hardly ever fill {total} uneven "
            f"queries after {self.shots} shots. Lower eval.queries, or raise eval.imbalance."
        )


def spec_of(job: Job, shots: int) -> EpisodeSpec:
    return EpisodeSpec(
        seed=job.seed_of_episodes,
        ways=job.eval.ways,
        shots=shots,
        queries=job.eval.queries,
        imbalance=job.eval.imbalance,
    )


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """E episodes, as indices into the data set."""

    indices: range
    classes: Tensor  # [E, ways]
    support: Tensor  # [E, ways * shots], class by class
    support_labels: Tensor  # [ways * shots]
    query: Tensor  # [E, ways * queries], shuffled so that position gives no label away
    query_labels: Tensor  # [E, ways * queries]

    def accuracies(self, predictions: Tensor) -> Tensor:
        return 100 * (predictions == self.query_labels).double().mean(dim=1)


def sample_episodes(images: ImageSet, spec: EpisodeSpec, indices: range) -> Episodes:
    """At a given index, all shot counts share their classes, and their queries if those are even.

    Uneven queries leave an episode's classes and support as they are.
    """
    ways, queries, shots = spec.ways, spec.queries, spec.shots
    sizes = torch.tensor(list(images.counts.values()))
    rows = torch.arange(indices.start, indices.stop)
    draws = Draws.for_rows(rows, spec.seed, images.fingerprint, "episodes")
    classes = _without_repeats(draws.integers("classes", ways).T, torch.tensor(len(sizes))).T
    counts = _query_counts(spec, draws, sizes[classes])
    most = int(counts.max())
    raw = draws.integers("images", most + shots, ways).transpose(0, 1)
    firsts = (sizes.cumsum(0) - sizes)[classes]
    chosen = (_without_repeats(raw, sizes[classes]) + firsts).permute(1, 2, 0)
    order = draws.integers("query order", ways * queries).argsort(dim=1)
    if spec.imbalance is None:
        query, labels = chosen[..., :queries].flatten(1), order // queries
    else:
        spare = torch.cat([chosen[..., :queries], chosen[..., queries + shots :]], dim=-1)
        query = spare[torch.arange(most) < counts[..., None]].view(len(rows), -1)
        labels = torch.searchsorted(counts.cumsum(dim=1), order, right=True)
    return Episodes(
        indices=indices,
        classes=classes,
        support=chosen[..., queries : queries + shots].flatten(1),
        support_labels=torch.arange(ways).repeat_interleave(shots),
        query=query.gather(1, order),
        query_labels=labels,
    )


def _query_counts(spec: EpisodeSpec, draws: Draws, sizes: Tensor) -> Tensor:
    """[E, ways], for classes of `sizes` images."""
    if spec.imbalance is None:
        return torch.full_like(sizes, spec.queries)
    seeds = draws.integers("query shares").tolist()
    counts = [
        spec.uneven_counts(seed, of_episode, "An episode", _TRIES_IN_EPISODE)
        for seed, of_episode in zip(seeds, sizes.numpy(), strict=True)
    ]
    return torch.from_numpy(np.stack(counts))


def _without_repeats(raw: Tensor, population: Tensor) -> Tensor:
    """Distinct values below `population` along the first axis, from random integers.

    The i-th pick is a rank among the values that are left, and the loop turns ranks into values
    (it decodes a Lehmer code). The work does not grow with the population. Picks beyond it are
    meaningless, and leave the earlier ones alone.
    """
    picks = torch.stack([row % (population - i).clamp(min=1) for i, row in enumerate(raw)]).int()
    for i in range(len(picks) - 2, -1, -1):
        picks[i + 1 :] += picks[i + 1 :] >= picks[i]
    return picks.long()
