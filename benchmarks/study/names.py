"""The tables of backbones and class names in docs/results.md.

python -m benchmarks.study.names backbones|speeds|targets|names|imageless|estimates DATA [STORAGE]
"""

import sys
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.study.classifiers import Domain, build, judged, split
from benchmarks.study.readouts import DEV, TARGETS
from reap_ray import evaluate, load_encoder, open_images
from reap_ray.classifier.judging.scorecard import calibration_error
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.config.loading import load_job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.prompts import prompts_of
from reap_ray.episodes.cache_entries import CacheEntries, cache_of
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import sample_episodes, spec_of
from reap_ray.features.cache import read_features
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.names import embed_names
from reap_ray.features.parts import Features
from reap_ray.heads.fit import Evidence, fit
from reap_ray.heads.ridge import Ridge
from reap_ray.jobs.inputs import InputLoader

_DEFAULT, _DINO = load_job("accurate").backbone.weights, "vit_small_patch16_224.dino"
_OTHERS = (
    "google/siglip-base-patch16-224",
    "timm/vit_base_patch16_clip_224.openai",
    "facebook/dinov2-small",
)
_KEYS = {"readout": "layers", "views": "whole", "head": "ridge", "precision": "float32"}
_PHRASES = {
    "steel": "a steel surface with {} defect",
    "textures": "a close-up photo of {} texture",
    "sketches": "a sketch of a {}",
    "waste": "a photo of {} waste",
    "tiles": "a magnetic tile surface with {}",
    "blood": "a microscope image of a {} red blood cell",
}
Row = dict[str, Any]


@dataclass(frozen=True)
class Study:
    data: str
    storage: str

    def scored(self, arm: str, weights: str, sets: list[str], **keys: Any) -> Iterator[Row]:
        settings = {"storage": self.storage, "data.root": self.data, "eval": _KEYS | keys}
        for row in evaluate(weights, sets, settings=settings).itertuples():
            yield {"arm": arm, "shots": row.shots, "set": row.label, "figure": row.accuracy}

    def backbones(self) -> Iterator[Row]:
        for weights in (_DEFAULT, *_OTHERS, _DINO):
            for names in ("off", "auto"):
                yield from self.scored(f"{weights}, {names}", weights, DEV, names=names)

    def speeds(self) -> Iterator[Row]:
        """Images a second, with both views."""
        keep_freed_memory()
        images = open_images(f"{self.data}/{DEV[0]}")
        images, config = images.only_rows(np.arange(len(images)) < 32), EvalConfig(**_KEYS)
        for weights in (_DEFAULT, *_OTHERS, _DINO):
            work = partial(featurize, images, Featurizer(load_encoder(weights), config))
            seconds = min(timeit.repeat(work, number=1, repeat=2))
            yield {"arm": weights, "shots": 0, "set": "speed", "figure": len(images) / seconds}

    def targets(self) -> Iterator[Row]:
        paper = {"readout": "cls", "views": "centre", "head": "centred"}
        transductive = {"settings": "frozen-transductive"}
        yield from self.scored("DINO, the paper's", _DINO, TARGETS, **paper)
        yield from self.scored("DINO", _DINO, TARGETS)
        yield from self.scored("DINO, transductive", _DINO, TARGETS, **transductive)
        yield from self.scored("default, no names", _DEFAULT, TARGETS, names="off")
        yield from self.scored("default", _DEFAULT, TARGETS)
        yield from self.scored("default, transductive", _DEFAULT, TARGETS, **transductive)

    def names(self) -> Iterator[Row]:
        transductive = {"settings": "frozen-transductive"}
        yield from self.scored("no names", _DEFAULT, DEV, names="off")
        yield from self.scored("folder names", _DEFAULT, DEV)
        yield from self.scored("a phrase", _DEFAULT, DEV, about=_PHRASES)
        yield from self.scored("transductive, none", _DEFAULT, DEV, names="off", **transductive)
        yield from self.scored("transductive", _DEFAULT, DEV, **transductive)
        for each in self._sets():
            for shots in (1, 5):
                episodes, ways = each.episodes(shots), len(each.names)
                # Each episode has its own wrong names: no class keeps the right one.
                turns = torch.randint(1, ways, (len(episodes.classes), 1))
                wrong = replace(episodes, classes=(episodes.classes + turns) % ways)
                final = Features.whole(each.features.values[:, each.features.final_span])
                for arm, (features, drawn, names) in {
                    "wrong names": (each.features, wrong, each.names),
                    "codes": (each.features, episodes, each.codes),
                    "final feature": (final, episodes, each.names),
                    "final feature, no names": (final, episodes, None),
                }.items():
                    answers = predict_frozen(features, drawn, Ridge(), False, names)
                    accuracy = float(drawn.accuracies(answers).mean())
                    yield {"arm": arm, "shots": shots, "set": each.label, "figure": accuracy}

    def imageless(self) -> Iterator[Row]:
        for each in self._sets():
            episodes = each.episodes(5, 200)
            values, names = each.features.values.float(), each.names[episodes.classes]
            for known in range(5):
                right, confidences = [], []
                for rows in torch.arange(200).split(20):
                    support = Features(values[episodes.support[rows, : 5 * known]], each.parts)
                    labels = episodes.support_labels[: 5 * known]
                    evidence = Evidence(support=support, labels=labels, ways=5, names=names[rows])
                    best = fit(evidence, Ridge()).logits(values[episodes.query[rows]]).softmax(-1)
                    right.append(best.argmax(dim=-1) == episodes.query_labels[rows])
                    confidences.append(best.amax(dim=-1))
                hits, sure = torch.cat(right), torch.cat(confidences)
                row = {"shots": known, "set": each.label}
                for arm, figure in {
                    "accuracy": 100 * hits.float().mean(),
                    "recall without images": 100
                    * hits[episodes.query_labels >= known].float().mean(),
                    "calibration": calibration_error(
                        sure.flatten().numpy(), hits.flatten().numpy()
                    ),
                }.items():
                    yield row | {"arm": arm, "figure": float(figure)}

    def estimates(self) -> Iterator[Row]:
        for each in self._sets():
            domain = Domain(Features(each.features.values.float(), each.parts), each.labels)
            for shots in [1, 2, 3, 5, 10] * 20:
                by_class = domain.shuffled()
                names = each.names[torch.stack([each.labels[rows[0]] for rows in by_class])]
                chosen, rest = split(by_class, [shots])
                built = build(domain.support(chosen), names=names)
                for arm, figure in judged(built, *domain.labelled(rest)).items():
                    yield {"arm": arm, "shots": shots, "set": each.label, "figure": figure}

    def _sets(self) -> Iterator["_Set"]:
        list(self.scored("", _DEFAULT, DEV))  # fills the cache
        places = [f"storage={self.storage}", f"data.root={self.data}", f"eval.targets={DEV}"]
        job = load_job("accurate", [*places, "eval.precision=float32"])
        inputs = InputLoader().load(job)
        weights, codes = inputs.backbone.fingerprint, [f"class_{n}" for n in range(1, 13)]
        coded = embed_names(_DEFAULT, prompts_of(codes).by_class, cache_of(job))
        for path, images in inputs.sets.items():
            stores = CacheEntries(job, weights, images, "cpu").features()
            features, names = read_features(stores, len(images)), inputs.naming.names[path]
            yield _Set(path.rpartition("/")[2], job, images, features, names, coded)


@dataclass(frozen=True)
class _Set:
    label: str
    job: Any
    images: Any
    features: Features
    names: Tensor
    codes: Tensor

    @property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.images.labels)

    @property
    def parts(self) -> Any:
        return self.features.parts

    def episodes(self, shots: int, count: int = 4000) -> Any:
        return sample_episodes(self.images, spec_of(self.job, shots), range(count))


def main(table: str, data: str, storage: str = "~/reap-runs") -> None:
    torch.manual_seed(0)
    rows = pd.DataFrame(getattr(Study(data, storage), table)())
    by_set = rows.pivot_table("figure", ["arm", "shots"], "set", sort=False)
    print(by_set.assign(mean=by_set.mean(axis=1)).to_csv(float_format="%.2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
