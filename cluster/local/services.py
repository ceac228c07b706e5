"""The parts of a cluster as real processes that listen on loopback, or on a test host."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

_START_SECONDS = 180
_LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def kill_tree(process: subprocess.Popen) -> None:
    """kill -9 of a process that we started, and of all that it started."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Service(subprocess.Popen):
    """A process that finds this Python's programs, and whose output goes to a file."""

    def __init__(self, command: Sequence[object], env: dict[str, str], **options: Any) -> None:
        env = env | {"PYTHONUNBUFFERED": "1"}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        self._log = tempfile.NamedTemporaryFile("w", suffix=".log")  # noqa: SIM115
        words = [str(word) for word in command]
        super().__init__(words, stdout=self._log, stderr=self._log, env=env, **options)

    def output(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while text not in self.output():
            if self.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.args} never said {text!r}:\n{self.output()[-3000:]}")
            time.sleep(0.1)

    def end(self) -> None:
        if self.poll() is None:
            kill_tree(self)

    def __exit__(self, *_: object) -> None:
        self.end()
        self._log.close()


@contextmanager
def service(
    command: Sequence[object], ready_text: str, env: dict[str, str] | None = None, **options: Any
) -> Iterator[Service]:
    """Runs `command` until the block ends, which starts once it has printed `ready_text`."""
    with Service(command, os.environ | (env or {}), **options) as process:
        process.wait_for(ready_text)
        yield process


@dataclass(frozen=True)
class Head:
    address: str
    dashboard: str


@contextmanager
def ray_node(
    *options: object, wrapper: Sequence[str] = (), **popen: Any
) -> Iterator[subprocess.Popen]:
    command = [*wrapper, sys.executable, "-m", "reap_ray.runtime.node", *options]
    command += ["--object-store-memory=400000000", "--min-worker-port=0", "--max-worker-port=0"]
    command += [f"--dashboard-agent-listen-port={free_port()}"]
    # Nodes that shared a folder would replace each other's copy of a job's code. It lies under
    # /tmp itself, because a socket's path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as temp,
        service([*command, f"--temp-dir={temp}"], "Ray runtime started", **popen) as process,
    ):
        yield process


@contextmanager
def ray_head(*options: object, **popen: Any) -> Iterator[Head]:
    port, dashboard = free_port(), free_port()
    ports = [f"--port={port}", f"--dashboard-port={dashboard}"]
    with ray_node("--head", *ports, f"--ray-client-server-port={free_port()}", *options, **popen):
        yield Head(f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}")


def postgres_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


@contextmanager
def postgres() -> Iterator[str]:
    """Yields a SQLAlchemy URI."""
    programs = postgres_programs()
    if programs is None:
        raise RuntimeError("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    password, port = secrets.token_hex(16), free_port()
    with tempfile.TemporaryDirectory(prefix="postgres", dir="/tmp") as folder:
        Path(folder, "password").write_text(password)
        if user:
            for path in (folder, f"{folder}/password"):
                shutil.chown(path, user)
        create = [f"{programs}/initdb", "data", "-U", "reap", "--pwfile=password", "--no-sync"]
        create += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with service(serve, "ready to accept connections", cwd=folder, user=user) as server:
            try:
                yield f"postgresql+psycopg2://reap:{password}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)  # a kill would leave its shared memory behind
                server.wait()


@contextmanager
def mlflow_server(
    database: str, artifacts: Path, port: int | None = None, host: str = _LOOPBACK
) -> Iterator[str]:
    port = port or free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", port]
    command += ["--workers", 1, "--artifacts-destination", artifacts]
    env = {
        "MLFLOW_BACKEND_STORE_URI": database,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ALLOWED_HOSTS": f"{host}:{port}",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with service(command, "Uvicorn running on", env):
        yield f"http://{host}:{port}"


@contextmanager
def s3_server(bucket: str, host: str = _LOOPBACK) -> Iterator[dict[str, str]]:
    """moto, with `bucket` made. Yields the environment that its clients need."""
    port = free_port()
    env = {
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with service([sys.executable, "-m", "moto.server", "-H", host, "-p", port], "Running on", env):
        s3_client(env).create_bucket(Bucket=bucket)
        yield env


def s3_client(env: dict[str, str]) -> Any:
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name=env["AWS_DEFAULT_REGION"],
    )
