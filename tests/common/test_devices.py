"""torch's answers on machines that these tests cannot have."""

import re

import pytest
import torch

from reap_ray import InputError
from reap_ray.common.arithmetic import without_tf32
from reap_ray.common.devices import local_device, usable_gpus

CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def machine(monkeypatch):
    def machine(second_gpu, built_for, starts=True):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        answers = {"device_count": 2, "is_available": starts, "get_arch_list": built_for}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
        monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 0), second_gpu].__getitem__)

    return machine


@pytest.mark.parametrize(
    ("has", "cause"),
    [
        (((8, 0), CUDA_13, False), "driver 580 or later.*torch and torchvision for an older CUDA"),
        (
            ((7, 0), CUDA_13),
            "GPU 1, of compute capability 7.0.*torch and torchvision for an older CUDA"
            ".*CUDA_VISIBLE",
        ),
        (((12, 0), CUDA_12_6), "compute capability 12.0.*a newer CUDA"),
        (((10, 0), [*CUDA_12_6, "compute_90a"]), "compute capability 10.0.*a newer CUDA"),
        (((11, 0), CUDA_13), "compute capability 11.0.*a newer CUDA"),
    ],
)
def test_gpus_that_torch_counts_but_cannot_use(machine, caplog, has, cause):
    machine(*has)
    assert usable_gpus() == 0 and local_device("auto").type == "cpu"
    assert re.search(cause, caplog.text)
    with pytest.raises(InputError, match=cause):
        local_device("cuda")


@pytest.mark.parametrize(
    "has",
    [
        ((8, 9), CUDA_13),
        ((12, 1), CUDA_13),
        ((12, 0), [*CUDA_12_6, "compute_90"]),
        ((9, 4), ["gfx942"]),
    ],
)
def test_gpus_that_work_are_taken(machine, has):
    machine(*has)
    assert (usable_gpus(), local_device("auto").type) == (2, "cuda")
    assert local_device("cpu").type == "cpu"


def test_tf32_returns_only_when_the_last_user_has_left():
    cudnn, gpu = torch.backends.cudnn, torch.device("cuda")
    with without_tf32(gpu):
        with without_tf32(gpu):
            assert not cudnn.allow_tf32
        assert not cudnn.allow_tf32
    assert cudnn.allow_tf32
    with torch.backends.flags(fp32_precision="tf32"), without_tf32(gpu):
        assert cudnn.conv.fp32_precision == "ieee"
    with cudnn.flags(allow_tf32=False):
        with without_tf32(gpu):
            pass
        assert not cudnn.allow_tf32
