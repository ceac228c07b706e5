"""Scores the weights that the training study kept, under both readouts. It resumes.

python -m benchmarks.study.training_scores DATA STORAGE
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
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.averaging import averaged
from reap_ray.backbones.weights.sources import load_backbone, read_backbone
from reap_ray.common.devices import local_device
from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import load_crops
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import sample_episodes, spec_of
from reap_ray.features.featurize import CPU_IMAGES_PER_THREAD
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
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


def models_of(job: Job, arm: str) -> Iterator[tuple[Model, list[str], tuple[int, ...]]]:
    """With their sets and shots. Only main arms meet the targets, and few need early epochs."""
    last, is_main = job.train.epochs, arm in MAIN_ARMS
    yield Model(arm, job.seed, last, 0.5), [*DEV, *TARGETS] if is_main else DEV, (1, 5)
    yield Model(arm, job.seed, last, 0.0), DEV, (1, 5)
    shows_dip = (is_main and job.seed == 0) or job.method.fade_in_steps > 0
    for epoch in job.train.keep_epochs if shows_dip else ():
        if epoch < last:
            yield from ((Model(arm, job.seed, epoch, share), DEV, (5,)) for share in (0.0, 0.5))


def scores_folder(storage: str) -> Location:
    return Location.of(storage) / ".study"


class DecodedSet:
    """Its pixels and episodes, which every model shares."""

    def __init__(self, images: ImageSet, size: int, device: torch.device) -> None:
        self._pixels = load_crops(images, range(len(images)), size).to(device)
        self._episodes = {
            shots: sample_episodes(images, spec_of(Job(), shots), range(_EPISODES))
            for shots in (1, 5)
        }

    @torch.no_grad()
    def accuracies(self, encoder: Encoder, shots: tuple[int, ...]) -> Iterator[pd.DataFrame]:
        """A row per episode. The `layers` readout holds the `cls` one, so one pass serves both."""
        split = self._pixels.split(128 if self._pixels.is_cuda else CPU_IMAGES_PER_THREAD)
        featurizer = Featurizer(encoder, EvalConfig(readout="layers"))
        batches = [featurizer([batch]) for batch in split]
        layers = Features(torch.cat([batch.values for batch in batches]).cpu(), batches[0].parts)
        pieces = zip(layers.parts, layers.pieces(), strict=True)
        final = [piece for part, piece in pieces if part.name.endswith("summary")][-1]
        for readout, features in {"cls": Features.whole(final), "layers": layers}.items():
            head = load_head(EvalConfig(head=_HEADS[readout]))
            for count in shots:
                episodes = self._episodes[count]
                scored = episodes.accuracies(predict_frozen(features, episodes, head, False))
                facts = {"shots": count, "readout": readout, "episode": episodes.indices}
                yield pd.DataFrame(facts | {"accuracy": scored})


class Scorer:
    """Of the trials in one storage, which all start from the weights of `job`."""

    def __init__(self, job: Job, data: str, storage: str) -> None:
        self._start, self._device = load_backbone(job.backbone), local_device("auto")
        self._data, self._folder = data, scores_folder(storage)
        self._size = self._start.architecture.image_size
        self._sets = {
            name: DecodedSet(open_images(name, root=data), self._size, self._device)
            for name in (*DEV, *TARGETS)
        }

    def score_untrained(self) -> None:
        if not self._file(model := Model("untrained", 0, 0, 0.0)).exists():
            self._keep(model, self._start, [*DEV, *TARGETS], (1, 5), steps=0, teraflop=0.0)

    def score(self, trial: RunFolder) -> None:
        job, history = trial.read_job(), read_history(trial)
        steps_per_epoch, teraflop = self._cost(job)
        for model, sets, shots in models_of(job, str(trial.description.arm)):
            if self._file(model).exists():
                continue
            steps = model.epoch * steps_per_epoch
            loss = fmean(each["train/loss"] for each in history if 0 <= steps - each["step"] < 50)
            trained = read_backbone(trial.weights_of_epoch(model.epoch))
            weights = averaged(trained, self._start, model.share)
            self._keep(
                model, weights, sets, shots, steps=steps, teraflop=steps * teraflop, loss=loss
            )

    def _cost(self, job: Job) -> tuple[int, float]:
        """The steps of an epoch, and the TFLOP in the first one's matrix products."""
        group, source = Group(self._device), open_images(job.data.source, root=self._data)
        batches = SourceBatches(source, job, self._size, group)
        state = TrainState.fresh(self._start, job, len(source.counts), group.device)
        with FlopCounterMode(display=False) as counter:
            Stepper(state, job, group).accumulate(batches[0], progress=0.0)
        return batches.steps_per_epoch, counter.get_total_flops() / 1e12

    def _file(self, model: Model) -> Location:
        return self._folder / f"{'-'.join(map(str, model))}.parquet"

    def _keep(
        self,
        model: Model,
        backbone: Backbone,
        sets: list[str],
        shots: tuple[int, ...],
        **facts: float,
    ) -> None:
        encoder = Encoder(backbone).to(self._device)
        table = pd.concat(
            rows.assign(set=name, **model._asdict(), **facts)
            for name in sets
            for rows in self._sets[name].accuracies(encoder, shots)
        )
        self._file(model).write_table(pa.Table.from_pandas(table, preserve_index=False))


def main(data: str, storage: str) -> None:
    trials = [trial for run in runs_in(Location.of(storage)) for trial in run.trials()]
    scorer = Scorer(trials[0].read_job(), data, storage)
    scorer.score_untrained()
    for trial in trials:
        if trial.state == "finished":
            scorer.score(trial)


if __name__ == "__main__":
    main(*sys.argv[1:])
