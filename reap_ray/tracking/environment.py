"""The variables through which MLflow takes its settings. One that the user has set stands."""

import os

_SETTINGS = {
    # MLflow checks this one at each event, so it holds even if a program imported MLflow first.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",  # read on import
    # The defaults block for four minutes on a server that is down. The mirror retries by itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def configure_mlflow() -> None:
    """Call it before importing MLflow, which otherwise makes itself an installation id."""
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
