"""Every use of what Ray does not promise to keep. Each has a test, to run on any upgrade.

Ray Train's controller imports this, so it must not import torch.
"""

import os
import site
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import DEFAULT, patch

import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup


def keeping_loopback_addresses() -> AbstractContextManager:
    """Ray would swap 127.0.0.1 for the machine's address. It reads its switch only on import."""
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def no_head_services() -> AbstractContextManager:
    """For an embedded Ray, which would start an autoscaler and half of a dashboard for nothing."""
    return patch.multiple(Node, start_monitor=DEFAULT, start_api_server=DEFAULT)


@contextmanager
def _no_metadata_probe() -> Iterator[None]:
    """For starting a head.

    Its dashboard process asks the cloud metadata addresses who hosts it, whatever the settings,
    unless `~/ray_bootstrap_config.yaml` exists. So that one process gets a home that has it.
    """
    start_dashboard = services.start_api_server
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", Path.home() / ".ray" / "auth_token"))
    home = Path.home() / ".cache" / "reap" / "dashboard-home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")

    def start_in_scratch_home(*args: Any, **kwargs: Any) -> Any:
        # Packages installed with `pip install --user` are found through the real home.
        environment = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
        if token.exists():
            environment["RAY_AUTH_TOKEN_PATH"] = str(token)
        with patch.dict(os.environ, environment):
            return start_dashboard(*args, **kwargs)

    with patch.object(services, "start_api_server", start_in_scratch_home):
        yield


def ray_start(options: list[str]) -> None:
    """`ray start`, with a token made if the head has none."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray.scripts import scripts

    is_head = "--head" in options
    ensure_token_if_auth_enabled(create_token_if_missing=is_head)
    # The switch that binds a node to loopback also makes the command refuse to join a head.
    joining = SimpleNamespace(**(vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True}))
    with _no_metadata_probe() if is_head else patch.object(scripts, "ray_constants", joining):
        scripts.cli(["start", *options])


def orphaned_placement_groups() -> list[PlacementGroup]:
    """This job's, whose creator is a dead actor. The public table does not name creators."""
    job_id = bytes.fromhex(ray.get_runtime_context().get_job_id())
    accessor = ray._private.state.state._connect_and_get_accessor()
    return [
        PlacementGroup(ray.PlacementGroupID(group.placement_group_id))
        for group in map(PlacementGroupTableData.FromString, accessor.get_placement_group_table())
        if group.creator_job_id == job_id
        and not ray.ActorID(group.creator_actor_id).is_nil()
        and group.creator_actor_dead
        and group.state != group.REMOVED
    ]


class _NoStandingRequest(FixedScalingPolicy):
    """Train's request to the autoscaler outlives a stopped job, and keeps idle nodes up.

    The workers' placement group is demand enough, and it ends with the job.
    """

    def _send_resource_request(self) -> None:
        pass

    _maybe_send_resource_request = _cancel_resource_request = _send_resource_request


class Trainer(DataParallelTrainer):
    """A trainer that leaves nothing behind on the cluster."""

    def _initialize_and_run_controller(self, **options: Any) -> Any:
        unwanted = (
            "PlacementGroupCleanerCallback",  # a detached actor, which fails without a dashboard
            "DatasetsCallback",  # starts Ray Data's actors, which the loop does not use
        )
        options["callbacks"] = [c for c in options["callbacks"] if type(c).__name__ not in unwanted]
        options["scaling_policy"] = _NoStandingRequest(options["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**options)
