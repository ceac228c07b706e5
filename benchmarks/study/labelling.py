"""The tables on choosing, auditing and explaining labels in docs/results.md.

python -m benchmarks.study.labelling suggestions|mistakes|copies|heat|thresholds DATA [WEIGHTS]
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.study.groups import near_copy
from benchmarks.study.readouts import DEV
from reap_ray import Classifier, open_images
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.classifier.building.adaptation import Adaptation
from reap_ray.classifier.building.recipe import adaptation_job, featurizer_of
from reap_ray.classifier.explaining.heat_map import HeatMap, log_odds
from reap_ray.classifier.judging.coverage import cuts_of, thresholds
from reap_ray.classifier.labelling.auditing import audit
from reap_ray.classifier.labelling.covering import covering
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.location import user_cache
from reap_ray.data.image_set import ImageSet
from reap_ray.data.prompts import prompts_of
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.names import embed_names
from reap_ray.features.parts import Features
from reap_ray.heads.fit import Evidence, fit
from reap_ray.heads.ridge import Ridge

_RAREST = 0.2  # of the commonest class, in an uneven pool
_HIDDEN = 0.15  # of an image
Row = dict[str, Any]


@dataclass
class Domain:
    images: ImageSet
    backbone: Backbone
    featurizer: Featurizer
    rng: np.random.Generator

    @cached_property
    def features(self) -> Features:
        return featurize(self.images, self.featurizer, user_cache())

    @cached_property
    def names(self) -> torch.Tensor | None:
        tower, prompts = self.backbone.origin.text_tower, prompts_of(self.images.classes).by_class
        return embed_names(tower, prompts, user_cache()) if tower else None

    def shuffled(self) -> list[np.ndarray]:
        ways = self.rng.permutation(len(self.images.counts))
        return [self.rng.permutation(np.flatnonzero(self.images.labels == way)) for way in ways]

    def some(self, each: int) -> np.ndarray:
        return np.concatenate([rows[:each] for rows in self.shuffled()])

    def accuracy(self, labelled: np.ndarray, test: np.ndarray) -> float:
        """A class that got no label is always wrong."""
        values, labels = self.features.values, torch.from_numpy(self.images.labels)
        found, own = labels[labelled].unique(return_inverse=True)
        names = None if self.names is None else self.names[found][None]
        support = Features(values[labelled][None], self.features.parts)
        fitted = fit(Evidence(support=support, labels=own, ways=len(found), names=names), Ridge())
        answers = found[fitted.logits(values[test][None])[0].argmax(dim=1)]
        return 100 * float((answers == labels[test]).float().mean())

    def chosen(self, pool: np.ndarray, count: int, earlier: np.ndarray) -> np.ndarray:
        piece = replace(self.features, values=self.features.values[pool])
        taken = np.flatnonzero(np.isin(pool, earlier)).tolist()
        rows = covering(iter([piece]), len(pool), count, piece.values[taken], taken)
        return np.concatenate([earlier, pool[rows]])

    def adaptation(self, rows: np.ndarray, labels: np.ndarray, *more: Image.Image) -> Adaptation:
        files = [*self.images.all_encoded(rows.tolist()), *more]
        return Adaptation(
            support=open_images(files, labels=np.array(self.images.classes)[labels]),
            weights=[self.backbone.origin.weights],
            settings=[],
            read_backbone=lambda job: self.backbone,
            features_of=self._features_of,
        )

    def _features_of(self, images: ImageSet, featurizer: Featurizer) -> Features:
        ours, theirs = (each.table["digest"].to_pylist() for each in (self.images, images))
        known = dict(zip(ours, self.features.values, strict=True))
        if new := [row for row, digest in enumerate(theirs) if digest not in known]:
            found = featurize(images.taken(new), featurizer).values
            known |= zip((theirs[row] for row in new), found, strict=True)
        return replace(self.features, values=torch.stack([known[digest] for digest in theirs]))

    def classifier(self, rows: np.ndarray) -> Classifier:
        return self.adaptation(rows, self.images.labels[rows]).run().classifier

    def wrong(self, labels: np.ndarray) -> np.ndarray:
        ways = len(self.images.counts)
        return (labels + self.rng.integers(1, ways, len(labels))) % ways


def suggestions(domain: Domain) -> Iterator[Row]:
    ways, none = len(domain.images.counts), np.zeros(0, int)
    for kind, rarest in [("even", 1), ("uneven", _RAREST)] * 30:
        parts = [np.split(rows, [len(rows) // 4]) for rows in domain.shuffled()]
        sizes = zip(parts, np.geomspace(1, rarest, ways), strict=True)
        pool = np.concatenate([rest[: round(len(rest) * share)] for (_, rest), share in sizes])
        pool, test = domain.rng.permutation(pool), np.concatenate([held for held, _ in parts])
        for each in (1, 2, 4):
            drawn = [domain.rng.choice(pool, each * ways, replace=False) for _ in range(3)]
            random = np.mean([domain.accuracy(rows, test) for rows in drawn])
            arms = {"gain": domain.chosen(pool, each * ways, none)}
            if each == 4:
                first = domain.chosen(pool, 2 * ways, none)
                arms["gain in two rounds"] = domain.chosen(pool, 2 * ways, first)
            yield {"arm": f"{kind}, {each}, random", "figure": random}
            for arm, rows in arms.items():
                gain = domain.accuracy(rows, test) - random
                yield {"arm": f"{kind}, {each}, {arm}", "figure": gain}


def mistakes(domain: Domain) -> Iterator[Row]:
    for each in [5, 10] * 20 + [100] * 3:
        rows = domain.rng.permutation(domain.some(each))
        labels, planted = domain.images.labels[rows], round(len(rows) / 10)
        labels[:planted] = domain.wrong(labels[:planted])
        found = audit(domain.adaptation(rows, labels))
        ranked = [int(found.images.path(one.row).split()[1]) for one in found.findings]
        caught = sum(position < planted for position in ranked[: round(len(rows) / 5)])
        yield {"arm": f"{each} a class", "figure": 100 * caught / planted}


def copies(domain: Domain) -> Iterator[Row]:
    rows, planted = domain.rng.permutation(len(domain.images)), 20
    made = [near_copy(image, domain.rng) for image in domain.images.images(rows[:planted].tolist())]
    labels = domain.images.labels[rows]
    labels = np.concatenate([labels, domain.wrong(labels[:planted])])
    found = audit(domain.adaptation(rows, labels, *made))
    split = (one.row for one in found.findings if one.is_in_two_classes)
    named = [int(found.images.path(row).split()[1]) for row in split]
    yield {"arm": "found", "figure": 100 * sum(n >= len(rows) for n in named) / planted}
    as_it_is = audit(domain.adaptation(rows, labels[: len(rows)])).findings
    yield {"arm": "named with none planted", "figure": sum(f.is_in_two_classes for f in as_it_is)}


def heat(domain: Domain) -> Iterator[Row]:
    """The map comes from blurring. Here its hottest pixels turn grey, or that shape elsewhere."""
    rows = domain.some(5)
    classifier = domain.classifier(rows)
    others = domain.rng.permutation(np.setdiff1d(np.arange(len(domain.images)), rows))
    for image in domain.images.images(others[:10].tolist()):
        label, pixels = int(classifier.probabilities(image).argmax()), np.asarray(image)
        warmth = HeatMap.of(classifier, image, label).at_size(image.size)
        hot, grey = warmth > np.quantile(warmth, 1 - _HIDDEN), pixels.mean((0, 1)).astype(np.uint8)
        masks = [hot, *(np.roll(hot, domain.rng.integers(hot.shape), (0, 1)) for _ in range(5))]
        hidden = [np.where(mask[..., None], grey, pixels) for mask in masks]
        logs = np.log(classifier.probabilities([pixels, *hidden]))
        whole, without_hot, *without_other = (log_odds(each, label) for each in logs)
        yield {"arm": "drop, hot", "figure": whole - without_hot}
        yield {"arm": "drop, random", "figure": whole - np.mean(without_other)}
        yield {"arm": "hot drops more", "figure": 100 * (without_hot < np.mean(without_other))}


def thresholds_held(domain: Domain) -> Iterator[Row]:
    """The other images stand for all that will come, and a test set is drawn from them."""
    for _ in range(4):
        model = domain.classifier(rows := domain.some(5))._model
        others = np.setdiff1d(np.arange(len(domain.images)), rows)
        sure, answers = (
            each.numpy() for each in model.probabilities(domain.features.values[others]).max(dim=1)
        )
        right = answers == domain.images.labels[others]
        for size in [100, 500] * 50:
            test = domain.rng.integers(len(others), size=size)
            for goal, cut in thresholds(cuts_of(sure[test], right[test])).items():
                yield {"arm": f"{size}, {goal}, given", "figure": 100 * bool(cut)}
                misses = cut and 100 * right[sure >= cut.confidence].mean() < goal
                yield {"arm": f"{size}, {goal}, given and missed", "figure": 100 * bool(misses)}


def main(table: str, data: str, weights: str | None = None) -> None:
    keep_freed_memory()
    job, rows = adaptation_job([], weights, finetune=False), []
    backbone = load_backbone(job.backbone)
    featurizer = featurizer_of(backbone, job)
    measure = {"thresholds": thresholds_held}.get(table) or globals()[table]
    for seed, path in enumerate(DEV):
        domain = Domain(
            open_images(f"{data}/{path}"), backbone, featurizer, np.random.default_rng(seed)
        )
        rows += [row | {"set": path.rpartition("/")[2]} for row in measure(domain)]
    figures = pd.DataFrame(rows).groupby(["arm", "set"], sort=False).figure
    means, errors = figures.mean().unstack(), figures.sem().unstack()
    margin = 1.96 * errors.pow(2).sum(axis=1).pow(0.5) / len(DEV)
    print(means.assign(mean=means.mean(axis=1), margin=margin).to_csv(float_format="%.2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
