"""`python -m reap_ray.runtime.node OPTIONS…` is `ray start --block OPTIONS…`.

It stays on loopback, unless RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 lets it span machines.
"""

import sys

from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.scripts.scripts import cli

from reap_ray.runtime.loopback import no_metadata_probe

if __name__ == "__main__":
    ensure_token_if_auth_enabled(create_token_if_missing=True)
    with no_metadata_probe():
        cli(["start", "--block", "--disable-usage-stats", *sys.argv[1:]])
