"""Scores the weights that the training study kept, under both readouts. It resumes.

python -m benchmarks.study.training_scores DATA STORAGE [dev | targets]
"""

import sys
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.study.readouts import DEV, TARGETS
from reap_ray import open_images
from reap_ray.backbones.averaging import averaged
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.sources import load_backbone
from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import sample_episodes, spec_of
from reap_ray.evaluation.extraction import extract_features
from reap_ray.evaluation.frozen import predict_frozen
from reap_ray.evaluation.readouts import Features
from reap_ray.heads.registry import load_head
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import runs_in
from reap_ray.runs.history import read_history
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper

MAIN_ARMS = ("baseline", "reap")
_EPISODES = 300
_HEADS = {"cls": "centred", "layers": "ridge"}


class Model(NamedTuple):
    arm: str
    seed: int
    epoch: int
    share: float
    """Of the starting weights."""


def models_of(trial: RunFolder, on_targets: bool) -> Iterator[Model]:
    """The last epoch, and more for a main arm's first seed. REAP's variants are not averaged."""
    job, arm = trial.read_job(), str(trial.description.arm)
    last = job.train.epochs
    if on_targets:
        yield from [Model(arm, job.seed, last, 0.5)] if arm in MAIN_ARMS else []
        return
    has_curve = arm in MAIN_ARMS and job.seed == 0
    shares = (0.0,) if arm.startswith("reap-") else (0.5, 0.0)
    for epoch in sorted({last, 1, 2} if has_curve else {last}, reverse=True):
        yield from (Model(arm, job.seed, epoch, share) for share in shares)


def accuracies(backbone: Backbone, sets: dict[str, ImageSet]) -> pd.DataFrame:
    """A row per episode. The `layers` readout holds the `cls` one, so one pass serves both."""
    encoder, tables = Encoder(backbone), []
    for name, images in sets.items():
        layers = extract_features(encoder, images, range(len(images)), EvalConfig(readout="layers"))
        summaries = zip(layers.parts, layers.pieces(), strict=True)
        final = [piece for part, piece in summaries if part.name.endswith("summary")][-1]
        for shots in (1, 5):
            episodes = sample_episodes(images, spec_of(Job(), shots), range(_EPISODES))
            for readout, features in {"cls": Features.whole(final), "layers": layers}.items():
                head = load_head(EvalConfig(head=_HEADS[readout]))
                scored = episodes.accuracies(predict_frozen(features, episodes, head, False))
                facts = {"set": name, "shots": shots, "readout": readout}
                tables.append(
                    pd.DataFrame(facts | {"episode": episodes.indices, "accuracy": scored})
                )
    return pd.concat(tables)


def effort(trial: RunFolder, start: Backbone, data: str, epoch: int) -> dict[str, float]:
    """What training to that epoch took, counting each step's matrix products as the first's."""
    job, group = trial.read_job(), Group(torch.device("cpu"))
    source = open_images(job.data.source, root=data)
    batches = SourceBatches(source, job, start.architecture.image_size, group)
    state = TrainState.fresh(start, job, len(source.counts), group.device)
    with FlopCounterMode(display=False) as counter:
        Stepper(state, job, group).accumulate(batches[0], progress=0.0)
    steps = epoch * batches.steps_per_epoch
    points = [point for point in read_history(trial) if steps - 50 < point["step"] <= steps]
    loss = fmean(point["train/loss"] for point in points)
    return {"steps": steps, "teraflop": steps * counter.get_total_flops() / 1e12, "loss": loss}


def main(data: str, storage: str, which: str = "dev") -> None:
    sets = {name: open_images(name, root=data) for name in DEV if which == "dev"} or {
        name: open_images(name, root=data) for name in TARGETS
    }
    trials = [trial for run in runs_in(Location.of(storage)) for trial in run.trials()]
    start, folder = load_backbone(trials[0].read_job().backbone), scores_folder(storage, which)

    def file_of(model: Model) -> Location:
        return folder / f"{'-'.join(map(str, model))}.parquet"

    def keep(model: Model, backbone: Backbone, facts: dict[str, float]) -> None:
        table = accuracies(backbone, sets).assign(**model._asdict(), **facts)
        file_of(model).write_table(pa.Table.from_pandas(table, preserve_index=False))
        print(
            model, table[table.shots == 5].groupby("readout").accuracy.mean().to_dict(), flush=True
        )

    if not file_of(untrained := Model("untrained", 0, 0, 0.0)).exists():
        keep(untrained, start, {"steps": 0, "teraflop": 0.0})
    for trial in trials:
        for model in models_of(trial, which != "dev"):
            if (kept := trial.weights_of_epoch(model.epoch)).exists() and not file_of(
                model
            ).exists():
                weights = averaged(Backbone.read(kept), start, model.share)
                keep(model, weights, effort(trial, start, data, model.epoch))


def scores_folder(storage: str, which: str) -> Location:
    return Location.of(storage) / ".study" / which


if __name__ == "__main__":
    main(*sys.argv[1:])
