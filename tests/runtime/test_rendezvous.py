"""With the answers that NCCL gives, since it needs two GPUs to give them itself."""

import os
from datetime import timedelta

import pytest
import torch
from torch import distributed

from reap_ray.common.errors import ReapError
from reap_ray.runtime.train.rendezvous import join_group

GPU = torch.device("cuda", 1)
NO_ROUTE = distributed.DistBackendError(
    "NCCL error in: NCCLUtils.cpp:94, unhandled system error, NCCL version 2.28.9\n"
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.\n"
    "Last error:\nsocketStartConnect: Connect to 192.0.2.7<50813> failed : No route to host"
)


@pytest.mark.parametrize("failing", ["init_process_group", "barrier"])
def test_nccl_connects_at_once_and_its_cause_comes_with_our_advice(monkeypatch, tmp_path, failing):
    asked = {}

    def fail(*_, **options):
        asked.update(options)
        raise NO_ROUTE

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(distributed, "init_process_group", lambda _, **given: asked.update(given))
    monkeypatch.setattr(distributed, failing, fail)
    with pytest.raises(
        ReapError, match=r"(?s)Last error: .*No route to host\n.*NCCL_SOCKET_IFNAME"
    ):
        join_group(GPU, 1, 2, "127.0.0.1", str(tmp_path / "store"))
    assert (asked["device_id"], asked["timeout"]) == (GPU, timedelta(minutes=30))
