"""The tables of readouts, views and heads in docs/results.md.

python -m benchmarks.study.readouts TABLE DATA [STORAGE]
"""

import sys
from typing import Any, NamedTuple

import pandas as pd

from reap_ray import evaluate

_EPISODES = 600
DEV = [f"dev/{name}" for name in ("steel", "textures", "sketches", "waste", "tiles", "blood")]
_OBJECTS = "tiny-imagenet/val"
_SETS = [*DEV, _OBJECTS]
TARGETS = ["ChestX", "ISIC", "EuroSAT", "CropDiseases"]
_ACCURATE = {"readout": "layers", "views": "whole", "head": "ridge"}
_TRANSDUCTIVE = {"settings": "frozen-transductive"}
_UNEVEN = {"imbalance": 2}
_PAIR = {"paper's": {}, "accurate": _ACCURATE}


class Table(NamedTuple):
    arms: dict[str, dict[str, Any]]
    weights: str = "facebook/dinov2-small"


def _both_protocols(arms: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return arms | {f"{name}, uneven": keys | _UNEVEN for name, keys in arms.items()}


_SETTINGS = _PAIR | {
    "paper's, transductive": _TRANSDUCTIVE | {"refine_rounds": "auto"},
    "accurate, transductive": _ACCURATE | _TRANSDUCTIVE,
}
_RIVALS = {
    head: _ACCURATE | _TRANSDUCTIVE | {"head": head} for head in ("alpha-tim", "laplacian-shot")
}
TABLES = {
    "ablation": Table(
        _PAIR
        | {"cls, ridge": {"head": "ridge"}}
        | {"one view": _ACCURATE | {"views": "centre"}}
        | {"mirrored": _ACCURATE | {"views": "wide"}}
        | {head: _ACCURATE | {"head": head} for head in ("centred", "logistic")}
    ),
    "transduction": Table(_both_protocols(_SETTINGS | _RIVALS)),
    "registers": Table(_PAIR, "facebook/dinov2-with-registers-small"),
    "supervised": Table(_PAIR, "google/vit-base-patch16-224"),
}


def measure(table: Table, keys: dict[str, Any], data: str, storage: str) -> pd.Series:
    settings = {"storage": storage, "data.root": data, "backbone.image_size": 112}
    rows = evaluate(
        table.weights, _SETS, settings=settings | {"eval": keys | {"episodes": _EPISODES}}
    )
    by_set = rows.pivot(index="target", columns="shots", values="accuracy").loc[_SETS]
    by_set.loc["mean"] = by_set.drop(_OBJECTS).mean()
    return by_set.unstack()


def main(name: str, data: str, storage: str = "~/reap-runs") -> None:
    table = TABLES[name]
    arms = {arm: measure(table, keys, data, storage) for arm, keys in table.arms.items()}
    print(pd.DataFrame(arms).T.to_csv(float_format="%.2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
