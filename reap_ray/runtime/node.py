"""`python -m reap_ray.runtime.node OPTIONS…` is `ray start --block OPTIONS…`.

It stays on loopback, unless RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 lets it span machines.
"""

import os
import sys

from reap_ray.runtime.variables import LOOPBACK, SPANS_MACHINES, configure_process


def main() -> None:
    configure_process()
    if os.environ.get(SPANS_MACHINES) != "1":
        os.environ.update(LOOPBACK)
    from reap_ray.runtime.ray_internals import ray_start  # Ray reads the variables on import

    ray_start(["--block", "--disable-usage-stats", *sys.argv[1:]])


if __name__ == "__main__":
    main()
