"""Episodes, each a pure function of the seed, the data set and its index."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import content_key
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet


@dataclass(frozen=True, kw_only=True)
class EpisodeSpec:
    seed: int
    ways: int
    shots: int
    queries: int

    def key(self, images: ImageSet) -> str:
        """Results with the same key share their episodes, and can be paired."""
        return content_key(self.seed, images.fingerprint, self.ways, self.shots, self.queries)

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


def spec_of(job: Job, shots: int) -> EpisodeSpec:
    return EpisodeSpec(
        seed=job.seed_of_episodes, ways=job.eval.ways, shots=shots, queries=job.eval.queries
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
    """At a given index, all shot counts share their classes and queries."""
    ways, queries = spec.ways, spec.queries
    counts = torch.tensor(list(images.counts.values()))
    rows = torch.arange(indices.start, indices.stop)
    draws = Draws.for_rows(rows, spec.seed, images.fingerprint, "episodes")
    classes = _without_repeats(draws.integers("classes", ways).T, torch.tensor(len(counts))).T
    raw = draws.integers("images", queries + spec.shots, ways).transpose(0, 1)
    firsts = (counts.cumsum(0) - counts)[classes]
    chosen = (_without_repeats(raw, counts[classes]) + firsts).permute(1, 2, 0)
    order = draws.integers("query order", ways * queries).argsort(dim=1)
    return Episodes(
        indices=indices,
        classes=classes,
        support=chosen[..., queries:].flatten(1),
        support_labels=torch.arange(ways).repeat_interleave(spec.shots),
        query=chosen[..., :queries].flatten(1).gather(1, order),
        query_labels=order // queries,
    )


def _without_repeats(raw: Tensor, population: Tensor) -> Tensor:
    """Distinct values below `population` along the first axis, from random integers.

    The i-th pick is a rank among the values that are left, and the loop turns ranks into values
    (it decodes a Lehmer code). The work does not grow with the population.
    """
    picks = torch.stack([row % (population - i) for i, row in enumerate(raw)]).int()
    for i in range(len(picks) - 2, -1, -1):
        picks[i + 1 :] += picks[i + 1 :] >= picks[i]
    return picks.long()
