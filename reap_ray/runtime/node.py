"""`python -m reap_ray.runtime.node OPTIONS…` is `ray start --block OPTIONS…`.

It stays on loopback, unless RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 lets it span machines.
"""

import sys
from contextlib import AbstractContextManager
from types import SimpleNamespace
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.scripts import scripts

from reap_ray.runtime.loopback import no_metadata_probe


def _may_join() -> AbstractContextManager:
    """The switch that binds a node to loopback also makes the command refuse to join a head."""
    constants = SimpleNamespace(**(vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True}))
    return patch.object(scripts, "ray_constants", constants)


if __name__ == "__main__":
    is_head = "--head" in sys.argv
    ensure_token_if_auth_enabled(create_token_if_missing=is_head)
    with no_metadata_probe() if is_head else _may_join():
        scripts.cli(["start", "--block", "--disable-usage-stats", *sys.argv[1:]])
