import os
import subprocess
import sys

from cluster.local.services import free_port
from reap_ray.tracking.links import print_links, ui_address
from reap_ray.tracking.store import Store


def test_a_servers_address_keeps_its_prefix_and_loses_its_credentials(make_job):
    store = Store.of(make_job({"tracking.uri": "https://me:p@ss@tracker:8443/mlflow/?token=t"}))
    assert ui_address(store) == "https://tracker:8443/mlflow/"


def test_a_tracker_that_is_down_gets_its_front_page(make_job, capsys, caplog):
    server = f"127.0.0.1:{free_port()}"
    print_links(Store.of(make_job({"tracking.uri": f"http://me:hunter2@{server}"})), "0" * 32)
    printed = capsys.readouterr().err
    assert printed.endswith(f" http://{server}/\n") and "front page" in caplog.text
    assert "hunter2" not in printed + caplog.text


def test_imports_leave_the_environment_alone_and_opening_turns_telemetry_off(tmp_path):
    program = """
import os
before = dict(os.environ)
from reap_ray.config.schema import Job
from reap_ray.tracking import links, store, ui
assert dict(os.environ) == before
with store.Store.of(Job(tracking={"uri": "http://127.0.0.1:9"})).connected():
    from mlflow.telemetry import client, utils
assert utils.is_telemetry_disabled() and client.get_telemetry_client() is None
"""
    # MLflow itself turns telemetry off when it sees the variables of pytest or of CI.
    bare = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=bare, check=True)
