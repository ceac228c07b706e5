"""The pretend GPU must catch what a real one would refuse, or the other tests prove nothing."""

import pytest
import torch
from torch.nn import functional as F

from tests.gpu.pretend import PretendGpu


def found_in(action):
    with PretendGpu().plugged_in() as gpu:
        action(torch.ones(3, device="cuda"))
    return " ".join(gpu.faults), " ".join(gpu.waits)


@pytest.mark.parametrize(
    ("action", "fault"),
    [
        (lambda x: 2 * x[:2] + torch.ones(2), "add mixes devices"),
        (lambda x: torch.cat([x, x.cpu()]), "cat mixes devices"),
        (lambda x: x.numpy(), "numpy"),
        (lambda x: torch.ones(3)[x.long()], "indexes the host"),
        (lambda x: x.long() @ x.long(), "of integers"),
        (lambda x: x.to("cpu", non_blocking=True), "before it ends"),
        (lambda x: F.conv2d(*[x.view(1, 1, 1, 3)] * 2), "TF32"),
    ],
)
def test_faults_are_seen(action, fault):
    assert fault in found_in(action)[0]


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.ones(3).to(x.device),
    ],
)
def test_waits_are_seen(action):
    faults, waits = found_in(action)
    assert waits and not faults


def test_sound_code_passes():
    def action(x):
        return x * torch.tensor(2.0) + torch.ones(3).to(x, non_blocking=True)

    assert found_in(action) == ("", "")
