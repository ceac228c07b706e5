"""A training step only queues work, so that the host can run ahead of the GPU."""

import pytest
import torch

from reap_ray.methods import METHODS
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper
from tests.backbones.test_families import MODELS, VITS, load, timm_folder

EPISODES = {"ways": 2, "shots": 2, "queries": 2}
OPTIONS = {
    "compact": {"method": {"noise_tokens": 4, "fade_in_steps": 5}},
    "deep": {"method": {"register_depth": "deep", "block": 1, "descriptor": "mean"}},
    "learnable": {"method": {"register_kind": "learnable", "fill": "drop", "selection": "random"}},
    "bfloat16": {"train": {"precision": "bfloat16", "micro_batch_size": 5, "clip_norm": 1}},
    "lora": {"train": {"lora_rank": 2, "optimizer": "sgd", "label_smoothing": 0.1}},
    "augment_on_device": {"train.augment_on_device": True},
}


@pytest.fixture
def assert_never_waits(gpu, make_job, backbone, source):
    def assert_never_waits(changes, start=backbone, images=source):
        job, group = make_job(changes), Group(torch.device("cuda"))
        state = TrainState.fresh(start, job, images.ways, group.device)
        take_step, batches = Stepper(state, job, group), SourceBatches(images, job, 32, group)
        take_step(batches[0], 0.0)
        with gpu.never_waiting():
            take_step(batches[1], 0.5)
        assert state.window.is_cuda and state.is_finite()

    return assert_never_waits


@pytest.mark.parametrize("name", METHODS)
def test_every_method(assert_never_waits, source, name):
    arguments = EPISODES if name in ("pmf", "style-adv") else {}
    taught = source.taught(torch.rand(len(source), source.ways).softmax(dim=1).numpy())
    method = {"name": name, "args": arguments, "registers": 16}
    assert_never_waits({"method": method}, images=taught if name == "distil" else source)


@pytest.mark.parametrize("option", OPTIONS)
def test_options(assert_never_waits, option):
    assert_never_waits(OPTIONS[option])


@pytest.mark.parametrize("kind", MODELS)
def test_every_family(assert_never_waits, tmp_path, kind):
    timm_folder(tmp_path, kind)
    assert_never_waits({"method.name": "reap" if kind in VITS else "supervised"}, load(tmp_path))
