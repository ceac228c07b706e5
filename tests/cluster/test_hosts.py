"""Jobs on two hosts that plain `ray start` joined, with MLflow on PostgreSQL and S3 on a third."""

import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from mlflow import MlflowClient

from cluster.local.hosts import can_make_hosts, network_of
from cluster.local.services import mlflow_server, postgres, postgres_programs, s3_client, s3_server
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.config.loading import with_values
from reap_ray.config.recipe import job_text
from reap_ray.runs.folder import RunFolder
from tests.cluster.bucket import BUCKET, bucket_uri
from tests.support import PATIENCE, same_tensors, tiny_job, wait_until, write

pytestmark = [
    pytest.mark.skipif(not can_make_hosts(), reason="separate hosts need root and iproute2"),
    pytest.mark.skipif(postgres_programs() is None, reason="no PostgreSQL"),
]
WITNESS = Path(__file__).with_name("witness.py")
BOTH = {"head", "worker"}


class Cluster:
    def __init__(self, stack, artifacts):
        self._stack = stack
        self.network = stack.enter_context(network_of("head", "worker"))
        self.head, self.worker = self.network.hosts
        with self.as_client():
            servers = self.network.switch.address
            self.s3 = stack.enter_context(s3_server(BUCKET, servers))
            database = stack.enter_context(postgres())
            self.tracker = stack.enter_context(mlflow_server(database, artifacts, host=servers))
        self._start_ray(self.head)
        self._worker_node = self._start_ray(self.worker)

    def _start_ray(self, host):
        node = host.start_ray(self.head, **self.s3, MLFLOW_TRACKING_URI=self.tracker)
        self._stack.enter_context(node).wait_for("Ray runtime started")
        return node

    def bring_worker_back(self):
        """As after a reboot, since Ray never takes back a node that it has given up."""
        self._worker_node.end()
        self.network.connect(self.worker)
        self._worker_node = self._start_ray(self.worker)

    @contextmanager
    def as_client(self):
        with self.network.switch.network(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "*")
            yield

    @contextmanager
    def submitted(self, job):
        """`ray job submit ./NAME.yaml`, from a folder that only the head has."""
        write(self.head.file(f"{job.name}.yaml"), job_text(job)).chmod(0o755)
        shutil.copy(WITNESS, self.head.file("own.py"))
        with self.head.start("ray", "job", "submit", f"./{job.name}.yaml") as submission:
            try:
                yield submission
            finally:
                print(submission.output())

    def run(self, job):
        with self.submitted(job) as submission:
            assert submission.wait(PATIENCE) == 0
            return submission.output()

    def tracked(self, job):
        with self.as_client():
            client = MlflowClient(self.tracker)
            experiment = client.get_experiment_by_name(job.tracking.experiment)
            return client.search_runs([experiment.experiment_id])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("artifacts"))


def witnessed_job(world, folder, changes=None):
    """12 steps on two workers. Its gate stands a step past a checkpoint."""
    method = {"fill": "own:zeros", "fill_args": {"folder": str(folder)}}
    train = {"epochs": 3, "checkpoint_steps": 3}
    own = {"method": method, "train": train, "scaling.workers": 2}
    job = tiny_job(world, folder / "runs", own | {"tracking.experiment": folder.name})
    return with_values(job, changes or {})


def hosts_that(did, folder):
    return {marker.name.removeprefix(f"{did}-") for marker in folder.glob(f"{did}-*")}


def weights_of(job):
    return read_backbone(RunFolder.of(job).weights).tensors


@pytest.fixture(scope="module")
def trained(cluster, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    job = witnessed_job(world, folder, {"scaling.decode_workers": 2})
    return job, folder, cluster.run(job)


def test_the_hosts_reach_only_each_other_and_probe_nothing(cluster):
    for host in cluster.network.hosts:
        assert host.run("hostname").strip() == host.name
        assert [route.split()[0] for route in host.run("ip", "route").splitlines()] == [
            "10.77.0.0/24"
        ]
        assert host.file("ray_bootstrap_config.yaml").exists()
        assert not [name for name in host.env if name.startswith(("REAP", "GLOO", "NCCL"))]


def test_a_source_job_trains_on_both_hosts(cluster, trained):
    job, folder, output = trained
    assert hosts_that("trained", folder) == BOTH
    (run,) = cluster.tracked(job)
    assert (RunFolder.of(job).state, run.info.status) == ("finished", "FINISHED")
    (result,) = RunFolder.of(job).read("results")["results"]
    assert run.data.metrics["accuracy/target/2shot/frozen"] == result["accuracy"]
    assert f"{cluster.tracker}/#/experiments/{run.info.experiment_id}/runs?" in output
    assert "TrainingReport" not in output and "DeprecationWarning" not in output


def test_each_worker_decodes_in_processes_of_its_own(trained):
    _, folder, _ = trained
    assert [marker.read_text() for marker in folder.glob("trained-*")] == ["2", "2"]


def test_an_evaluation_spreads_its_episodes_over_both_hosts(cluster, trained, world, tmp_path):
    source, _, _ = trained
    changes = {"kind": "evaluate", "backbone.weights": str(RunFolder.of(source))}
    changes |= {"eval": {"head": "own:nearest", "head_args": {"folder": str(tmp_path)}}}
    changes |= {"eval.settings": ["finetune"], "finetune": {"episodes": 8, "shard_size": 1}}
    job = witnessed_job(world, tmp_path, changes)
    cluster.run(job)
    assert hosts_that("scored", tmp_path) == BOTH
    episodes = (RunFolder.of(job) / "episodes/target-2shot-finetune.parquet").read_table()
    assert len(episodes) == 8


def test_a_sweep_ships_its_plugin_to_both_hosts(cluster, world, tmp_path):
    changes = {"kind": "sweep", "sweep.grid": {"method.registers": [0, 2]}, "scaling.workers": 1}
    job = witnessed_job(world, tmp_path, changes)
    write(tmp_path / "gate", "")
    with cluster.submitted(job) as submission:
        wait_at_gate(submission, tmp_path)
        (tmp_path / "gate").unlink()
        assert submission.wait(PATIENCE) == 0
    states = {trial.location.name: trial.state for trial in RunFolder.of(job).trials()}
    assert states["registers=0"] == states["registers=2"] == "finished"
    assert [trial.state for trial in RunFolder.of(job).results.trials] == ["finished"] * 2
    assert {run.info.status for run in cluster.tracked(job)} == {"FINISHED"}


def test_hosts_with_no_shared_disk_use_a_bucket_and_leak_no_credential(
    cluster, world, tmp_path, tmp_path_factory
):
    head, s3 = cluster.head, cluster.s3

    def reap(*words, **env):
        with head.start("reap", *words, **env) as command:
            assert command.wait(PATIENCE) == 0, command.output()
            return command.output()

    for name in ("source", "target"):
        reap("data", "pack", world / name, f"s3://{BUCKET}/data/{name}", **s3)
    weights = shutil.copy(world / "tiny.safetensors", head.file("tiny.safetensors"))
    changes = {"storage": f"s3://{BUCKET}/runs", "backbone.weights": f"~/{weights.name}"}
    changes |= {"data": {"root": f"s3://{BUCKET}/data", "val": None}, "method.fill_args": {}}
    job = witnessed_job(world, tmp_path, changes)
    write(head.file("job.yaml"), job_text(job))
    shutil.copy(WITNESS, head.file("own.py"))
    disk, secret = tmp_path_factory.getbasetemp(), s3["AWS_SECRET_ACCESS_KEY"]
    with head.blind_to(disk), cluster.worker.blind_to(disk):
        assert "Paired differences" in reap("submit", "job.yaml")

        # This driver has its credentials in the job, and none in its environment.
        changes = {"name": "second", "kind": "evaluate", "method.fill": "noise"}
        changes |= {"tracking.uri": cluster.tracker.replace("//", f"//me:{secret}@")}
        changes |= {"storage": bucket_uri(s3, "runs"), "data.root": bucket_uri(s3, "data")}
        changes |= {"backbone.weights": bucket_uri(s3, "runs/reap")}
        overrides = [f"{key}={value}" for key, value in changes.items()]
        output = reap("run", "job.yaml", *overrides, RAY_ADDRESS="auto")
    assert "already in the cache" in output

    runs = cluster.tracked(job)
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert len({run.data.metrics["accuracy/target/2shot/frozen"] for run in runs}) == 1
    with cluster.as_client():
        bucket = s3_client(s3)
        files = bucket.list_objects_v2(Bucket=BUCKET, Prefix="runs/second/")["Contents"]
        stored = [bucket.get_object(Bucket=BUCKET, Key=f["Key"])["Body"].read() for f in files]
    assert len(stored) >= 4 and secret not in f"{output}{runs}{stored}"


def wait_at_gate(submission, folder):
    """Until both hosts stand there."""
    wait_until(lambda: hosts_that("trained", folder) == BOTH or submission.poll() is not None)
    assert submission.poll() is None


@contextmanager
def cut_off_in_training(cluster, job, folder):
    write(folder / "gate", "")
    with cluster.submitted(job) as submission:
        wait_at_gate(submission, folder)
        cluster.network.cut_off(cluster.worker)
        (folder / "gate").unlink()
        yield submission


def test_a_job_outlasts_a_host_that_is_cut_off_and_returns(cluster, trained, world, tmp_path):
    job = witnessed_job(world, tmp_path)
    with cut_off_in_training(cluster, job, tmp_path) as submission:
        try:
            submission.wait_for("Waiting for 2 worker")
        finally:
            cluster.bring_worker_back()
        assert submission.wait(PATIENCE) == 0 and "from step 6" in submission.output()
    unbroken, _, _ = trained
    assert same_tensors(weights_of(job), weights_of(unbroken))
    assert [run.info.status for run in cluster.tracked(job)] == ["FINISHED"]


def test_a_job_fails_and_says_why_when_a_host_stays_away(cluster, world, tmp_path):
    """It leaves the cluster without its worker, so it comes last."""
    job = witnessed_job(world, tmp_path, {"scaling.wait_minutes": 0.05})
    with cut_off_in_training(cluster, job, tmp_path) as submission:
        assert submission.wait(PATIENCE) == 1 and "batch_size" not in submission.output()
    status = RunFolder.of(job).read("status")
    assert (status["state"], status["checkpoint_step"]) == ("failed", 6)
    assert "did not provide 2 worker" in status["error"]
    assert [run.info.status for run in cluster.tracked(job)] == ["FAILED"]
