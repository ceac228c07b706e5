"""The tables in docs/results.md, from features that are extracted once and kept in CACHE.

python -m benchmarks.study.classifiers estimates|weights|unknown|pool DATA [CACHE]
"""

import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from reap_ray import load_encoder, open_images
from reap_ray.classifier.building import fitting
from reap_ray.classifier.building.candidates import rank
from reap_ray.classifier.building.fitting import Built, Start, frozen
from reap_ray.classifier.building.recipe import ACCURATE
from reap_ray.classifier.building.wording import ReadNames
from reap_ray.classifier.judging.scorecard import calibration_error
from reap_ray.classifier.model import Model
from reap_ray.classifier.support import Pool, Support
from reap_ray.common.text import slug
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features, Part
from reap_ray.heads.registry import load_head

_DEV = ("steel", "textures", "sketches", "waste", "tiles", "blood")
_WEIGHTS, _OTHER_WEIGHTS = "facebook/dinov2-small", "facebook/dinov2-with-registers-small"
_JOB = with_values(Job(), ACCURATE | {"eval.precision": "float32"})
_PAPERS = with_values(Job(), {"eval.head": "centred"})
_NO_FEATURIZER: Any = SimpleNamespace(encoder=SimpleNamespace(device=torch.device("cpu")))
_UNEVEN = [1, 2, 4, 8, 15]
Row = dict[str, Any]


@dataclass(frozen=True)
class Domain:
    features: Features
    labels: Tensor

    @classmethod
    def read(cls, weights: str, folder: Path, cache: Path) -> "Domain":
        file = cache / f"{slug(weights)}-{_JOB.eval.views}-{folder.name}.pt"
        if not file.exists():
            images = open_images(folder)
            found = featurize(images, Featurizer(load_encoder(weights, image_size=112), _JOB.eval))
            labels, parts = torch.from_numpy(images.labels), list(map(astuple, found.parts))
            cache.mkdir(parents=True, exist_ok=True)
            torch.save({"values": found.values, "labels": labels, "parts": parts}, file)
        kept = torch.load(file)
        return cls(Features(kept["values"], tuple(Part(*p) for p in kept["parts"])), kept["labels"])

    @classmethod
    def joined(cls, domains: list["Domain"]) -> "Domain":
        sizes = torch.cat([each.labels.bincount() for each in domains])
        values = torch.cat([each.features.values for each in domains])
        return cls(Features(values, domains[0].features.parts), torch.repeat_interleave(sizes))

    def final_feature(self) -> "Domain":
        return Domain(Features.whole(self.features.pieces()[-4]), self.labels)

    def shuffled(self) -> list[Tensor]:
        """Each class's images. Both they and the classes are in random order."""
        ways = torch.randperm(int(self.labels.max()) + 1)
        members = [torch.nonzero(self.labels == way)[:, 0] for way in ways]
        return [each[torch.randperm(len(each))] for each in members]

    def labelled(self, by_class: list[Tensor]) -> tuple[Tensor, Tensor]:
        sizes = torch.tensor([len(each) for each in by_class])
        return self.features.values[torch.cat(by_class)], torch.repeat_interleave(sizes)

    def support(self, by_class: list[Tensor]) -> Support:
        keys = [(f"{way:04}", str(n)) for way, each in enumerate(by_class) for n in each.tolist()]
        return Support(keys, Features(self.labelled(by_class)[0], self.features.parts))


def build(support: Support, job: Job = _JOB, names: Tensor | None = None) -> Built:
    read = None if names is None else ReadNames({}, [(name,) for name in support.counts], names)
    return fitting.build(Start(_NO_FEATURIZER, "", ""), None, support, job, 3, read)


def split(by_class: list[Tensor], shots: list[int]) -> tuple[list[Tensor], list[Tensor]]:
    cuts = [(each, shots[way % len(shots)]) for way, each in enumerate(by_class)]
    return [each[:cut] for each, cut in cuts], [each[cut:] for each, cut in cuts]


def recalls(model: Model, values: Tensor, labels: Tensor) -> Tensor:
    return 100 * labels.bincount(model.logits(values).argmax(dim=1) == labels) / labels.bincount()


def estimates(domains: list[Domain]) -> Iterator[Row]:
    arms = {f"{shots} shots": (domains, [shots], _JOB, 20) for shots in (1, 2, 3, 5, 10)}
    arms["uneven"] = (domains, _UNEVEN, _JOB, 20)
    arms["5 shots, the paper's"] = ([each.final_feature() for each in domains], [5], _PAPERS, 20)
    arms |= {f"{n} shots, every class": ([Domain.joined(domains)], [n], _JOB, 10) for n in (2, 5)}
    for arm, (sets, shots, job, draws) in arms.items():
        for domain in sets * draws:
            chosen, rest = split(domain.shuffled(), shots)
            built = build(domain.support(chosen), job)
            yield {"arm": arm} | judged(built, *domain.labelled(rest))


def judged(built: Built, values: Tensor, labels: Tensor) -> Row:
    model, row = built.classifier._model, {}
    logits = model.logits(values)
    for name, temperature in (("raw", 1), ("calibrated", model.temperature)):
        confidences, predicted = (logits / temperature).softmax(dim=1).max(dim=1)
        row[f"{name} error"] = calibration_error(confidences.numpy(), (predicted == labels).numpy())
    if not (built.held_out and (held := built.classifier.details["held_out"])):
        return row
    # The estimate speaks of classes as common as they are among the held-out images.
    truth = float(recalls(model, values, labels)[built.held_out.folds.held_labels].mean())
    low, high = held["interval"]
    return row | {
        "truth": truth,
        "uncorrected bias": 100 * built.held_out.right.mean() - truth,
        "bias": held["accuracy"] - truth,
        "absolute error": abs(held["accuracy"] - truth),
        "width": high - low,
        "covers": 100 * (low <= truth <= high),
    }


def weights(domains: list[Domain], others: list[Domain]) -> Iterator[Row]:
    for domain, other in list(zip(domains, others, strict=True)) * 15:
        chosen, rest = split(domain.shuffled(), [5])
        candidates = {"first": domain, "with registers": other, "final": domain.final_feature()}
        built = {name: build(each.support(chosen)) for name, each in candidates.items()}
        truths = {
            name: float(recalls(built[name].classifier._model, *each.labelled(rest)).mean())
            for name, each in candidates.items()
        }
        for rival in list(candidates)[1:]:
            ranked = rank({name: built[name].held_out for name in ("first", rival)})
            (kept, _), (dropped, loser) = ranked.items()
            lead, is_clear = truths[kept] - truths[dropped], loser["behind"] > loser["margin"]
            yield {
                "arm": rival,
                "true gap": abs(lead),
                "kept the better": 100 * (lead >= 0),
                "points lost": max(0, -lead),
                "called clear": 100 * is_clear,
                "clear and wrong": 100 * (is_clear and lead < 0),
                "covers": 100 * (abs(loser["behind"] - lead) <= loser["margin"]),
            }


def _with_strangers(domains: list[Domain], draws: int) -> Iterator[tuple[Domain, Tensor]]:
    """Each domain, with 400 images of the others."""
    for domain in domains:
        others = torch.cat([each.features.values for each in domains if each is not domain])
        yield from ((domain, others[torch.randperm(len(others))[:400]]) for _ in range(draws))


def unknown(domains: list[Domain]) -> Iterator[Row]:
    for domain, others in _with_strangers(domains, 8):
        for shots in ([2], [5], [10], _UNEVEN):
            classes = domain.shuffled()
            chosen, rest = split(classes[2:], shots)
            model = build(domain.support(chosen)).classifier._model
            known = model.strangeness(domain.labelled(rest)[0])
            row = {"arm": f"{shots} shots", "known": 100 * float((known > 1).float().mean())}
            for name, values in (("domains", others), ("classes", domain.labelled(classes[:2])[0])):
                strange = model.strangeness(values)
                row[f"other {name}"] = 100 * float((strange > 1).float().mean())
                row[f"AUROC, {name}"] = 100 * float((strange[:, None] > known).float().mean())
            yield row


def pool(domains: list[Domain]) -> Iterator[Row]:
    for domain, others in _with_strangers(domains, 10):
        for shots in (1, 2, 5):
            classes = domain.shuffled()
            chosen, rest = split(classes[2:], [shots])
            tested, pooled = split(rest, [10])
            # From all of the first class's images down to a tenth, and none of the last's.
            shares = torch.cat([torch.logspace(0, -1, len(pooled) - 1), torch.zeros(1)])
            sizes = (shares * len(pooled[0])).round().long().tolist()
            uneven = domain.labelled(split(pooled, sizes)[0])[0]
            pools = {
                "even": domain.labelled(pooled)[0],
                "uneven": uneven,
                "uneven, other classes": torch.cat([uneven, domain.labelled(classes[:2])[0]]),
                "uneven, other domains": torch.cat([uneven, others[:100]]),
                "only other domains": others[:100],
            }
            support, test = domain.support(chosen), domain.labelled(tested)
            without = recalls(_fitted(support), *test)
            for name, values in pools.items():
                taught = _fitted(support.with_pool(Pool([""] * len(values), values)))
                gains = recalls(taught, *test) - without
                yield {
                    "arm": f"{name}, {shots} shots",
                    "without": float(without.mean()),
                    "gain": float(gains.mean()),
                    "gain on the pool's mix": float((gains * shares).sum() / shares.sum()),
                }


def _fitted(support: Support) -> Model:
    return frozen(_NO_FEATURIZER, support, load_head(_JOB.eval))(torch.arange(len(support.keys)))[0]


def main(table: str, data: str, cache: str = "~/.cache/reap/study") -> None:
    def read(name: str) -> list[Domain]:
        return [Domain.read(name, Path(data, "dev", d), Path(cache).expanduser()) for d in _DEV]

    tables: Any = {"estimates": estimates, "weights": weights, "unknown": unknown, "pool": pool}
    inputs = [read(_WEIGHTS), *([read(_OTHER_WEIGHTS)] if table == "weights" else [])]
    torch.manual_seed(0)
    by_arm = pd.DataFrame(tables[table](*inputs)).groupby("arm", sort=False)
    for title, figures in (("Means", by_arm.mean()), ("Standard errors", by_arm.sem())):
        print(title, figures.to_csv(float_format="%.1f"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
