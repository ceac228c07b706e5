"""The MLflow UI on a job's store."""

import json
import os
import socket
import warnings
from pathlib import Path

from reap_ray.common.errors import InputError
from reap_ray.tracking.links import print_address, runs_page, ui_address
from reap_ray.tracking.store import Store

# MLflow keeps its mode in the browser, and in the first mode an experiment opens on its traces.
_LANDING = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
if (!location.hash) location.hash = {page};
</script>"""


def open_ui(store: Store, port: int) -> None:
    """Serve the store, unless a server does so already."""
    if store.is_server:
        address = str(store) if store.is_databricks else ui_address(store) + runs_page(store)
        print(f"The runs are on a server: open {address}")
    elif store.sqlite_file and not store.sqlite_file.exists():
        raise InputError(
            f"{store.sqlite_file} does not exist. Run a job first, or give storage=DIR."
        )
    else:
        _serve(store, port)


def _serve(store: Store, port: int) -> None:
    """On loopback, until interrupted. It is `mlflow server`, but opens on the runs."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. If `reap ui` is running there, use "
            "it; otherwise choose another port with --port."
        ) from None
    with store.connected():  # a store that cannot be opened is an error here, and no warning
        os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # it takes 3 GB
    page = runs_page(store)

    warnings.filterwarnings("ignore", "starlette.middleware.wsgi")  # MLflow's to mend
    import flask
    import uvicorn
    from mlflow.server import app, fastapi_app, handlers

    handlers.initialize_backend_stores(store.uri, store.uri, "mlflow-artifacts:/")
    index = Path(str(app.static_folder), "index.html").read_text(encoding="utf-8")
    index = index.replace("<head>", "<head>" + _LANDING.format(page=json.dumps(page)), 1)
    app.before_request(lambda: index if flask.request.path == "/" else None)
    print_address(f"Serving {store}. Ctrl+C stops it. Open", ui_address(store, port) + page)
    # MLflow's lifespan only tidies up after its assistant.
    config = uvicorn.Config(fastapi_app.app, log_level="warning", lifespan="off")
    uvicorn.Server(config).run([listener])
