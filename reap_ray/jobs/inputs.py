"""A job's data and weights, opened once on the driver and checked against the job."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch

from reap_ray.analysis.comparison import check_analysable
from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import Opener
from reap_ray.data.reopening import open_as_recorded
from reap_ray.data.store.shard_cache import ShardCache
from reap_ray.episodes.cache_entries import cache_of
from reap_ray.episodes.checks import check_target_stage
from reap_ray.episodes.sampling import spec_of
from reap_ray.episodes.scoring import WeightsOnSet
from reap_ray.episodes.shards import Executor
from reap_ray.features.names import as_published
from reap_ray.jobs.mixing import divided_by_class, find_start, mixed
from reap_ray.jobs.predict.inputs import PredictInputs
from reap_ray.jobs.set_names import SetNames, wants_names
from reap_ray.jobs.teaching.inputs import Teaching
from reap_ray.methods import check_backbone
from reap_ray.migrations.runs import upgraded_names
from reap_ray.runs.data_summary import DataSummary
from reap_ray.runs.description import InputIdentity
from reap_ray.runs.folder import RunFolder
from reap_ray.tracking.store import load_any_backbone
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches


def validation_paths(job: Job, scores_val: bool) -> list[str]:
    """Training validates after each epoch, and a trial that `scores_val` is judged on them."""
    return job.val_sets if job.trains or scores_val or job.chooses_average else []


def data_paths(job: Job, scores_val: bool = False) -> list[str]:
    """The labelled sets that this kind of job reads."""
    if job.kind in ("predict", "distil"):
        return []
    source = [job.data.source] if job.trains or job.kind == "analyze" else []
    val = [] if job.holds_out_classes else validation_paths(job, scores_val)
    return [*source, *val, *job.eval.targets]


@dataclass(frozen=True)
class Inputs:
    backbones: dict[str, Backbone]
    """By name. Only an analysis has several."""
    sets: dict[str, ImageSet]
    """By the path as the job gives it."""
    start: Backbone | None = None
    """What `backbone.average` mixes into the trained weights."""
    prediction: PredictInputs | None = None
    """All that a `predict` job has."""
    naming: SetNames | None = None
    teaching: Teaching | None = None

    @property
    def backbone(self) -> Backbone:
        return next(iter(self.backbones.values()))

    def averaged(self, trained: Backbone, job: Job, executor: Executor) -> Backbone:
        return mixed(job, trained, self.start, self.on_set, executor) if self.start else trained

    def on_set(self, backbone: Backbone, path: str) -> WeightsOnSet:
        """With the set's class names, if the job uses them and they suit these weights."""
        wanted = WeightsOnSet(backbone=backbone, path=path, images=self.sets[path])
        return self.naming.added_to(wanted) if self.naming else wanted

    def steps_per_epoch(self, job: Job) -> int:
        source, size = self.sets[job.training_set], self.backbone.architecture.image_size
        return SourceBatches(source, job, size, Group(torch.device("cpu"))).steps_per_epoch

    def identity(self) -> InputIdentity:
        if self.prediction:
            return self.prediction.identity()
        weights = {redact(name): each.fingerprint for name, each in self.backbones.items()}
        return InputIdentity(
            weights=weights
            | ({"of the teacher": self.teaching.fingerprint} if self.teaching else {}),
            data={redact(path): images.summary() for path, images in self.sets.items()},
            names={redact(path): images.names_key for path, images in self.sets.items()},
        )

    def are_renamed_since(self, run: RunFolder) -> bool:
        """Whether the results of a run that has ended bear other names than these sets do."""
        sets = {redact(path): images for path, images in self.sets.items()}
        classes = {path: images.classes for path, images in sets.items()}
        recorded = upgraded_names(run.description.names, run.scored_classes(), classes)
        return any(recorded.get(path, s.names_key) != s.names_key for path, s in sets.items())


@dataclass
class InputLoader:
    """Remembers what it opens. A sweep's trials get it filled, so they download nothing."""

    recorded: dict[str, DataSummary] = field(default_factory=dict)
    """What the run that is resumed read, by path."""
    in_memory: dict[str, ImageSet] = field(default_factory=dict)
    """By the names that stand for them in the job."""
    _sets: dict[tuple[str, ...], ImageSet] = field(default_factory=dict)
    _backbones: dict[BackboneConfig, Backbone] = field(default_factory=dict)
    _names: dict[str, SetNames] = field(default_factory=dict)
    _teaching: Teaching | None = None
    _warned: set[str] = field(default_factory=set)

    def load(self, job: Job, scores_val: bool = False) -> Inputs:
        if job.kind == "predict":
            return Inputs({}, {}, prediction=PredictInputs.open(job))
        if job.kind == "distil":
            return self._for_a_student(job)
        sets = {path: self._images(path, job) for path in data_paths(job, scores_val)}
        if job.holds_out_classes:
            sets |= divided_by_class(sets[job.data.source], job)
        if job.trains:
            self._check_source(job, sets)
        if job.kind != "analyze":
            _check_episodes(job, sets, scores_val)
        named = (job.kind == "analyze" and job.analyze.models) or {
            job.backbone.weights: job.backbone.weights
        }
        backbones = {name: self._backbone(weights, job) for name, weights in named.items()}
        inputs = Inputs(backbones, sets, self._start(next(iter(backbones.values())), job))
        if job.trains or job.kind == "analyze":
            check_backbone(job, inputs.backbone)
        if job.kind == "analyze":
            for backbone in backbones.values():
                check_analysable(backbone)
        else:
            for warning in check_target_stage(job, inputs.backbone):
                self._warn(warning)
        if wants_names(job, inputs.backbone, self._warn):
            return replace(inputs, naming=self._set_names(job, inputs))
        return inputs

    def _for_a_student(self, job: Job) -> Inputs:
        teaching = self._teaching = self._teaching or Teaching.open(job)
        backbone = self._backbone(job.backbone.weights, job)
        if job.trains:
            _require_a_batch(job, teaching.lessons)
            check_backbone(job, backbone)
        sets = teaching.sets(job) | {job.training_set: teaching.untaught}
        return Inputs({job.backbone.weights: backbone}, sets, teaching=teaching)

    def _set_names(self, job: Job, inputs: Inputs) -> SetNames:
        given, classes = inputs.backbone, [(p, each.classes) for p, each in inputs.sets.items()]
        asked = (job.eval.about, job.eval.targets, classes)
        key = content_key(given.fingerprint, given.origin.text_tower, asked)
        if key not in self._names:
            self._names[key] = SetNames.of(job, as_published(given), inputs.sets)
        return self._names[key]

    def _images(self, path: str, job: Job) -> ImageSet:
        if path in self.in_memory:
            return self.in_memory[path]
        key = (path, job.data.root, job.data.bad_images)
        if key not in self._sets:
            recorded = self.recorded.get(redact(path))
            opener = Opener(job.data.root, job.data.bad_images, cache_of(job), recorded=recorded)
            self._sets[key] = open_as_recorded(opener, path)
        if not job.data.cache_gb:
            return self._sets[key]
        return self._sets[key].cached_in(ShardCache(job.data.cache_dir, job.data.cache_gb))

    def _backbone(self, weights: str, job: Job) -> Backbone:
        return self._load(
            job.backbone.model_copy(update={"weights": weights, "average": None}), job
        )

    def _start(self, given: Backbone, job: Job) -> Backbone | None:
        if not job.backbone.shares or job.kind == "analyze":
            return None
        if not job.trains and given.origin.start_share == 1:
            raise InputError(
                f"{given.origin.weights} kept its starting weights, so there is nothing to mix. "
                "Give the weights.safetensors of that run, or set backbone.average=null."
            )
        start = given if job.trains else find_start(given, partial(self._load, job=job))
        if start is None:
            self._warn(
                f"backbone.average has no effect on {given.origin.weights}, since no source job "
                "trained those weights. Leave it out."
            )
        return start

    def _load(self, config: BackboneConfig, job: Job) -> Backbone:
        if config not in self._backbones:
            self._backbones[config] = load_any_backbone(config, job)
        return self._backbones[config]

    def _check_source(self, job: Job, sets: dict[str, ImageSet]) -> None:
        source = sets[job.training_set]
        if len(source.counts) < 2:
            raise InputError(f"{job.data.source} has one class. Training needs at least two.")
        _require_a_batch(job, source)
        for path in (*job.val_sets, *job.eval.targets):
            if shared := [name for name in sets[path].counts if name in source.counts]:
                self._warn(
                    f"{path} shares {len(shared)} class name(s) with the source "
                    f"({name_some(shared, 3)}). Scores on seen classes are not few-shot scores, so "
                    "if they are the same classes, keep only the others with ::classes=."
                )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


def _require_a_batch(job: Job, source: ImageSet) -> None:
    if len(source) < job.train.batch_size:
        raise InputError(
            f"{job.training_set} has {len(source)} images, fewer than one batch of "
            f"{job.train.batch_size}. Lower train.batch_size."
        )


def _check_episodes(job: Job, sets: dict[str, ImageSet], scores_val: bool) -> None:
    val_paths = validation_paths(job, scores_val)
    for path in val_paths:
        spec_of(job, max(job.eval.shots) if scores_val else job.val_shots).check(sets[path], path)
    uses_val = scores_val or job.train.select == "best" or job.chooses_average
    chooses = uses_val and not job.selected_on_target
    for target in job.eval.targets:
        spec_of(job, max(job.eval.shots)).check(sets[target], target)
        if chooses and any(_overlap(sets[path], sets[target]) for path in val_paths):
            raise InputError(
                f"data.val shares its images with the target {target}, so the choice would be "
                "made on test episodes. Use other validation data, or drop that target. A "
                "sweep may ask for it with sweep.select_on_target."
            )


def _overlap(first: ImageSet, second: ImageSet) -> bool:
    """Most of the smaller one's images are in the other."""
    digests = [set(images.table["digest"].to_pylist()) for images in (first, second)]
    return len(digests[0] & digests[1]) > min(map(len, digests)) / 2
