import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import jsonschema
import pytest
import ray
import yaml
from ray._private import ray_constants

import reap_ray
from reap_ray.config.loading import load_job
from tests.support import ROOT, SHARED, write

KUBERAY = ROOT / "cluster" / "kuberay"
SECRETS = {"RAY_AUTH_TOKEN": "a", "POSTGRES_PASSWORD": "b", "REAP_DATA": "/data"}


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_kuberay_manifests_fit_their_schemas(kind):
    schema = SHARED / "schemas" / f"kuberay-1.7.0-{kind}.json"
    if not schema.exists():
        pytest.skip("no KubeRay schemas")
    manifest = yaml.safe_load((KUBERAY / f"{kind}.yaml").read_text())
    jsonschema.validate(manifest, json.loads(schema.read_text()))
    assert len(manifest["metadata"]["name"]) <= 47


def test_the_rayjob_runs_a_valid_job():
    entrypoint = yaml.safe_load((KUBERAY / "rayjob.yaml").read_text())["spec"]["entrypoint"]
    _, _, name, *overrides = shlex.split(entrypoint)
    assert load_job(name, overrides).scaling.device == "cuda"


def test_one_ray_version_and_one_image_throughout():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+|#.*", line) for line in pins)
    assert f"ray=={ray.__version__}" in pins
    text = "".join(file.read_text() for file in [*KUBERAY.iterdir(), ROOT / "docker/compose.yaml"])
    assert set(re.findall(r'rayVersion: "(.*)"', text)) == {ray.__version__}
    assert set(re.findall(r"(?:reap-ray:|newTag: )([\d.]+)", text)) == {reap_ray.__version__}


def test_each_worker_group_fits_a_node_of_8_gpus_and_96_cpus():
    groups = yaml.safe_load((KUBERAY / "raycluster.yaml").read_text())["spec"]["workerGroupSpecs"]
    pods = [each["template"]["spec"]["containers"][0]["resources"]["requests"] for each in groups]
    assert [pod["nvidia.com/gpu"] for pod in pods] == [1, 8]
    kept_by_kubernetes = 4
    assert all(
        int(pod["cpu"]) * 8 / pod["nvidia.com/gpu"] <= 96 - kept_by_kubernetes for pod in pods
    )


def test_the_volume_is_given_to_the_images_user():
    claim, job = yaml.safe_load_all((KUBERAY / "storage.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    user = re.search(r"^USER (\d+)", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)[1]
    assert pod["containers"][0]["command"] == ["chown", f"{user}:{user}", "/storage"]
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


def compose(*files, **variables):
    for program in (["docker-compose"], ["docker", "compose"]):
        if (
            shutil.which(program[0])
            and not subprocess.run([*program, "version"], capture_output=True).returncode
        ):
            listed = [word for file in ("compose.yaml", *files) for word in ("-f", file)]
            env = {key: os.environ[key] for key in ("PATH", "HOME")} | variables
            command = [*program, *listed, "--env-file", os.devnull, "config", "--format", "json"]
            return subprocess.run(
                command, cwd=ROOT / "docker", env=env, capture_output=True, text=True
            )
    return pytest.skip("no Docker Compose")


def test_compose_publishes_to_loopback_and_has_no_default_secrets():
    for name in SECRETS:
        assert name in compose(**(SECRETS | {name: ""})).stderr
    services = json.loads(compose("compose.gpu.yaml", **SECRETS).stdout)["services"].values()
    assert [port["host_ip"] for each in services for port in each.get("ports", [])] == [
        "127.0.0.1"
    ] * 2


@pytest.mark.parametrize(
    ("files", "asked", "workers", "cores"),
    [([], "", 2, 8), ([], "5", 5, 3), ([], "20", 20, 1), (["compose.gpu.yaml"], "5", 1, 16)],
)
def test_composes_workers_share_the_cores(tmp_path, files, asked, workers, cores):
    worker = json.loads(compose(*files, **SECRETS, REAP_WORKERS=asked).stdout)["services"]["worker"]
    for program, script in (("nproc", "echo 16"), ("ray", 'echo "$@"')):
        write(tmp_path / program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    command = [word.replace("$$", "$") for word in worker["command"]]
    env = worker["environment"] | {"PATH": f"{tmp_path}:/bin"}
    assert f"--num-cpus={cores}" in subprocess.check_output(command, env=env, text=True).split()
    assert worker["deploy"]["replicas"] == workers
    assert int(worker["shm_size"]) > ray_constants.DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES


def test_the_image_has_every_extra_that_users_have():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    installed = re.search(r"'\.\[(.*)\]'", (ROOT / "docker/install.sh").read_text())[1]
    assert set(installed.split(",")) == extras.keys() - {"dev"}


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="no shellcheck")
def test_shell_scripts():
    scripts = [".ci/run", "cluster/slurm.sbatch", "cluster/local/head.sh", "docker/install.sh"]
    done = subprocess.run(["shellcheck", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_wheel_carries_the_jobs_and_the_report_page(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {"reap_ray/job_files/quickstart.yaml", "reap_ray/report/page.html"} <= set(names)
