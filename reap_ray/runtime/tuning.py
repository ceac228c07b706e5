"""What every use of Ray Tune here has in common."""

import logging
import signal
import uuid
from typing import Any

from ray import tune

from reap_ray.runtime.sharing import scratch_storage


class ReusedActor(tune.Trainable):
    """Keeps what `setup` loaded from one trial to the next."""

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def cleanup(self) -> None:
        # Ray's handler would raise in the middle of Python's own exit, and print a traceback.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run_tune(
    actor: Any, space: dict[str, Any], config: tune.TuneConfig, restarts: int, **options: Any
) -> list[Exception]:
    """Returns the errors of trials whose actors died more than `restarts` times."""
    # Inside a trial's actor, Tune would complain of the result files that we turned off.
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    with scratch_storage() as scratch:
        run_config = tune.RunConfig(
            name=f"reap-{uuid.uuid4().hex}",
            storage_path=scratch,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=restarts),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            **options,
        )
        tuner = tune.Tuner(actor, param_space=space, tune_config=config, run_config=run_config)
        return list(tuner.fit().errors)
