"""The tables of students in docs/results.md. It needs a GPU, or some days.

python -m benchmarks.study.distilling run DATA WORK [POOL/SEED/KIND ...]
python -m benchmarks.study.distilling tables WORK
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.study.pools import POOLS, SEEDS, divide
from reap_ray import Classifier, adapt, open_images
from reap_ray.common.devices import local_device
from reap_ray.config.loading import load_job, with_values
from reap_ray.data.image_set import ImageSet
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.lifecycle import run_on
from reap_ray.methods.distil import Distil
from reap_ray.methods.reap.reap_method import Reap
from reap_ray.runs.history import read_history
from reap_ray.training.curves import recent_loss

KINDS = ("even", "uneven", "foreign")
_RAREST_SHARE = 0.02
_NOISE_TOKENS, _PATCH_SIDE = 8, 14


class DistilWithReap(Distil, Reap):
    """The teacher's lessons, on images that REAP perturbs."""


def arms(kind: str) -> dict[str, dict[str, object]]:
    """REAP has as many more epochs as it has fewer tokens."""
    job = load_job("distil")
    patches = ((job.backbone.image_size or 0) // _PATCH_SIDE) ** 2
    tokens = int(patches * (1 - job.method.replace_ratio)) + _NOISE_TOKENS
    reap = {
        "method": {"name": f"{__spec__.name}:DistilWithReap", "noise_tokens": _NOISE_TOKENS},
        "train.epochs": round(job.train.epochs * (patches + 1) / (tokens + 1)),
    }
    return {"plain": {}, "reap": reap} if kind == "even" else {"plain": {}}


def copied(images: ImageSet, rows: np.ndarray, folder: Path, flat: bool = False) -> Path:
    for row in rows.tolist():
        place = folder if flat else folder / images.classes[images.labels[row]]
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{images.fingerprint[:4]}-{row}.jpg").write_bytes(images.encoded(row))
    return folder


def lay_out(data: Path, pool: str, seed: int, kind: str, work: Path) -> ImageSet:
    """Returns images of another domain, which the student never sees."""
    images, rng = open_images(data / "pools" / pool), np.random.default_rng(seed)
    support, unlabelled, test = divide(images, pool, seed)
    if kind == "uneven":
        shares = rng.permutation(np.geomspace(1, _RAREST_SHARE, len(images.classes)))
        unlabelled = unlabelled[rng.random(len(unlabelled)) < shares[images.labels[unlabelled]]]
    for name, rows in {"support": support, "unlabelled": unlabelled, "test": test}.items():
        copied(images, rows, work / name, flat=name == "unlabelled")
    for other in ("textures", "steel", "waste") if kind == "foreign" else ():
        strangers = open_images(data / "dev" / other)
        rows = rng.permutation(len(strangers))[: len(unlabelled) // 6]
        copied(strangers, rows, work / "unlabelled", flat=True)
    return open_images(data / "dev" / "tiles")


def measure(data: Path, work: Path, pool: str, seed: int, kind: str) -> dict[str, object]:
    strangers, job = lay_out(data, pool, seed, kind, work), load_job("distil")
    if not (work / "teacher").exists():
        adapt(work / "support").save(work / "teacher")
    size = {"backbone.image_size": job.backbone.image_size}
    alone = adapt(work / "support", job.backbone.weights, settings=size).score(work / "test")
    changes = {
        "kind": "sweep",
        "seed": seed,
        "storage": str(work / "runs"),
        "distil": {"teacher": str(work / "teacher"), "images": "unlabelled"},
        "data": {"root": str(work), "val": "test"},
        "sweep.arms": arms(kind),
    }
    found: dict[str, object] = {"pool": pool, "seed": seed, "kind": kind, "alone": alone.accuracy}
    for trial in run_on(ThisProcess(), with_values(job, changes)).trials():
        made, arm = trial.results.distillation, trial.location.name
        assert made
        student = Classifier.load(trial.classifier, device=local_device("auto").type)
        accuracy = {model: share.percent for model, share in made.accuracy["test"].items()}
        answers = student.predict(strangers, unknown=True)
        found |= {
            "teacher": accuracy["teacher"],
            "frozen": accuracy["frozen"],
            f"{arm} trained": accuracy["trained"],
            f"{arm} kept": accuracy[made.kept],
            f"{arm} stayed frozen": made.kept == "frozen",
            f"{arm} agreement": made.agreement[made.kept].percent,
            f"{arm} calibration error": student.score(work / "test").calibration_error,
            f"{arm} strangers caught": 100 * np.mean([each.label == "unknown" for each in answers]),
            f"{arm} last loss": recent_loss(read_history(trial)),
        }
    return found


def run(data: str, work: str, *cases: str) -> None:
    for case in cases or map("{0[0]}/{0[1]}/{0[2]}".format, product(POOLS, SEEDS, KINDS)):
        pool, seed, kind = case.split("/")
        if not (result := Path(work, case, "result.json")).exists():
            result.write_text(json.dumps(measure(Path(data), result.parent, pool, int(seed), kind)))


def tables(work: str) -> None:
    rows = pd.DataFrame(json.loads(f.read_text()) for f in Path(work).glob("*/*/*/result.json"))
    for keys in (["kind", "pool"], ["kind", "seed"], ["kind"]):
        print(rows.groupby(keys).mean(numeric_only=True).T.round(2).to_string(), end="\n\n")


if __name__ == "__main__":
    {"run": run, "tables": tables}[sys.argv[1]](*sys.argv[2:])
