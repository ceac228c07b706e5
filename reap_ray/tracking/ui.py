"""The MLflow UI on a job's store."""

import os
import sys
from typing import NoReturn

from reap_ray.tracking.store import Store


def serve_ui(store: Store, port: int) -> NoReturn:
    """Becomes the server, on loopback."""
    environment = os.environ | {
        # With one worker, this takes it from 3.4 GB to 0.5 GB.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # In the environment, since any user can read a command line.
        "MLFLOW_BACKEND_STORE_URI": store.uri,
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
