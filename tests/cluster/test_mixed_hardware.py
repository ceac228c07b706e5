from types import SimpleNamespace

import pytest
import ray

from reap_ray.common.precision import has_fast_bfloat16
from reap_ray.runtime import cluster
from reap_ray.runtime.on_ray import OnRay


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_nodes_are_asked_for_their_precision(monkeypatch, device):
    with OnRay() as platform, monkeypatch.context() as patch:
        cluster.connect()
        # As from a driver on a node that takes no work.
        patch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_node_id=lambda: ""))
        assert platform.has_fast_bfloat16(device) is has_fast_bfloat16(device)
