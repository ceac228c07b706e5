import multiprocessing
import subprocess
import sys

from reap_ray.tracking.courier import Courier
from tests.support import PATIENCE


def test_a_job_outlives_its_courier_and_a_rerun_delivers(make_job, run_here, tracked, caplog):
    job = make_job({"eval.targets": []})
    with Courier() as courier:
        (process,) = (p for p in multiprocessing.active_children() if p.name == "reap-tracking")
        process.kill()
        assert run_here(job, courier=courier).state == "finished"
    assert caplog.text.count("logs to the tracker has died") == 1

    with Courier() as courier:
        run_here(job, courier=courier)
    client, (run,) = tracked(job)
    files = [each.path for each in client.list_artifacts(run.info.run_id, "backbone")]
    assert run.info.status == "FINISHED" and "backbone/model.safetensors" in files


def test_a_cached_evaluation_imports_nothing_that_it_can_spare(make_job, run_here, job_file):
    run_here(make_job({"kind": "evaluate"}))
    again = job_file(make_job({"kind": "evaluate", "name": "again"}))
    command = [sys.executable, "-c", IMPORTS_OF_A_RUN, again]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.endswith("set()\n") and "MLflow run" in done.stderr, done.stderr


IMPORTS_OF_A_RUN = """
import sys
from reap_ray.cli import app
app(["run", sys.argv[1]], standalone_mode=False)
print({"mlflow", "timm", "torch._dynamo", "scipy.linalg", "ray.train"} & {*sys.modules})
"""
