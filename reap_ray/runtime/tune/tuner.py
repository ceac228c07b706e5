"""What every use of Ray Tune here has in common. Actors import this before they import torch."""

import logging
import signal
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from reap_ray.common.progress import log_to_stderr
from reap_ray.runtime.scratch import scratch_storage
from reap_ray.runtime.variables import configure_process

Step = Callable[[dict[str, Any], int], dict[str, Any]]
"""From a Tune trial's config and the number of its step, to its result."""


class _Actor(tune.Trainable):
    """Keeps its `Step`, and all that this has loaded, from one Tune trial to the next."""

    def setup(self, config: dict[str, Any]) -> None:
        configure_process()
        log_to_stderr()
        # It would advise reusing actors, which we do, whenever importing torch is slow.
        logging.getLogger("ray.tune.trainable.trainable").setLevel(logging.WARNING)
        self._step: Step = ray.get(config["step"])

    def step(self) -> dict[str, Any]:
        return self._step(self.config, self.iteration)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def cleanup(self) -> None:
        # Ray's handler would raise in the middle of Python's own exit, and print a traceback.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run_tune(
    step: Step,
    resources: Any,
    space: dict[str, Any],
    config: tune.TuneConfig,
    restarts: int,
    **options: Any,
) -> list[Exception]:
    """Returns the errors of trials whose actors died more than `restarts` times."""
    # Inside a trial's actor, Tune would complain of the result files that we turned off.
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    # All of a job's runs share Tune's registry. Under one name, a trial's shards would pass their
    # resources on to the sweep's next trials, whose own workers would then wait for them.
    name = f"reap-{uuid.uuid4().hex}"
    tune.register_trainable(name, tune.with_resources(_Actor, resources))
    with scratch_storage() as scratch:
        run_config = tune.RunConfig(
            name=name,
            storage_path=scratch,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=restarts),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            **options,
        )
        tuner = tune.Tuner(
            name,
            # By reference, or Tune would copy weights and credentials into its files and logs.
            param_space=space | {"step": ray.put(step)},
            tune_config=config,
            run_config=run_config,
        )
        return list(tuner.fit().errors)
