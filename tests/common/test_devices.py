"""torch's answers on machines that these tests cannot have."""

import pytest
import torch

from reap_ray import InputError
from reap_ray.common.devices import local_device, usable_gpus


@pytest.fixture
def machine(monkeypatch):
    def machine(starts, capability=(8, 0)):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        answers = {"device_count": 2, "is_available": starts, "get_device_capability": capability}
        for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_120"]}).items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)

    return machine


@pytest.mark.parametrize(
    ("starts", "capability", "cause"),
    [(False, (8, 0), "driver 580 or later"), (True, (7, 0), "compute capability 7.0")],
)
def test_gpus_that_torch_counts_but_cannot_use(machine, caplog, starts, capability, cause):
    machine(starts, capability)
    assert usable_gpus() == 0 and local_device("auto").type == "cpu" and cause in caplog.text
    with pytest.raises(InputError, match=f"{cause}.*torch and torchvision for an older CUDA"):
        local_device("cuda")


def test_gpus_that_work_are_taken(machine):
    machine(starts=True)
    assert (usable_gpus(), local_device("auto").type, local_device("cpu").type) == (
        2,
        "cuda",
        "cpu",
    )
