"""Separate hosts on one Linux machine, made of namespaces. They need root.

Each has its own name, loopback, processes and home folder, and one cable to a switch. None has a
route to anything else. A host and its processes end with this process, however that ends.
"""

import ctypes
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from cluster.local.services import Service

_NAMESPACES = ("--net", "--uts", "--mount", "--pid")
_UNSHARE = ("unshare", *_NAMESPACES, "--fork", "--mount-proc")
_RAY_PORT = 6379
# With the file ~/ray_bootstrap_config.yaml, these keep libraries from calling home, and from
# asking the cloud metadata addresses who hosts them.
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}
# All hosts share a few cores.
_THRIFTY = {"RAY_worker_niceness": "0", "RAY_enable_metrics_collection": "0"}


def can_make_hosts() -> bool:
    if not all(map(shutil.which, ("ip", "nsenter", "unshare"))):
        return False
    probe = [*_UNSHARE, "ip", "link", "add", "type", "veth"]
    return subprocess.run(probe, capture_output=True).returncode == 0


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    pid: int
    """Of its first process, as this machine numbers it."""
    env: dict[str, str]

    def start(self, *command: object, **env: str) -> Service:
        """In the home folder. An empty variable is left out."""
        enter = ["nsenter", f"--target={self.pid}", *_NAMESPACES, f"--wdns={self.env['HOME']}"]
        variables = {name: value for name, value in (self.env | env).items() if value}
        return Service([*enter, *command], variables)

    def run(self, *command: object) -> str:
        with self.start(*command) as process:
            if process.wait():
                raise RuntimeError(f"{command} failed on {self.name}:\n{process.output()}")
            return process.output()

    def file(self, name: str) -> Path:
        """Where this machine finds a file of the host's home."""
        return Path(f"/proc/{self.pid}/root{self.env['HOME']}", name)

    @contextmanager
    def network(self) -> Iterator[None]:
        """Puts this thread on the host's network, and so the processes that it starts."""
        with Path("/proc/thread-self/ns/net").open() as own:
            with Path(f"/proc/{self.pid}/ns/net").open() as theirs:
                _enter_namespace(theirs.fileno())
            try:
                yield
            finally:
                _enter_namespace(own.fileno())

    @contextmanager
    def blind_to(self, folder: Path) -> Iterator[None]:
        """The host finds an empty disk of its own at `folder`."""
        self.run("mount", "-t", "tmpfs", "none", folder)
        try:
            yield
        finally:
            self.run("umount", "--lazy", folder)

    def start_ray(self, head: "Host", **env: str) -> Service:
        """Plain `ray start` with one CPU. It does not wait for "Ray runtime started"."""
        role = "--head" if self == head else f"--address={head.address}:{_RAY_PORT}"
        options = ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=400000000"]
        options += [f"--node-ip-address={self.address}"]
        return self.start("ray", "start", "--block", role, *options, **env)


def _enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), "Cannot enter the namespace")


@dataclass(frozen=True)
class Network:
    switch: Host
    """Also a host, for servers."""
    hosts: list[Host]

    def cut_off(self, host: Host) -> None:
        """Its packets vanish, and no connection is told."""
        self.switch.run("ip", "link", "set", f"to-{host.name}", "nomaster")

    def connect(self, host: Host) -> None:
        self.switch.run("ip", "link", "set", f"to-{host.name}", "master", "eth0", "up")


@contextmanager
def network_of(*names: str) -> Iterator[Network]:
    addresses = {name: f"10.77.0.{1 + index}" for index, name in enumerate(["switch", *names])}
    with ExitStack() as stack:
        # Under /tmp itself, because the paths of Ray's sockets must be short.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="host", dir="/tmp"))
        env = _PRIVATE | _THRIFTY | {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"}
        env |= {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[2])}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        switch, *hosts = (stack.enter_context(_host(name, addresses, env)) for name in addresses)
        network = Network(switch, hosts)
        # With no address of its own, a bridge takes a cable's, and changes it when that is cut.
        switch.run("ip", "link", "add", "eth0", "address", "02:00:00:00:00:01", "type", "bridge")
        for host in hosts:
            cable = f"link add to-{host.name} type veth peer name eth0 netns {host.pid}"
            with switch.network():
                subprocess.run(["ip", *cable.split()], check=True)
            network.connect(host)
        for host in (switch, *hosts):
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        yield network


_BOOT = """
hostname "$1"
ip link set lo up
mount -t tmpfs none /dev/shm
mount -t tmpfs none "$HOME"
echo {} >"$HOME/ray_bootstrap_config.yaml"
echo "$2" >"$HOME/hosts" && mount --bind "$HOME/hosts" /etc/hosts
mount --bind /dev/null /etc/resolv.conf
echo up
read -r _
"""


@contextmanager
def _host(name: str, addresses: dict[str, str], env: dict[str, str]) -> Iterator[Host]:
    # Debian and Ubuntu give a host's own name a loopback address, which misleads Gloo.
    known = {"localhost": "127.0.0.1"} | addresses | {name: "127.0.1.1"}
    hosts_file = "\n".join(f"{address} {each}" for each, address in known.items())
    command = [*_UNSHARE, "bash", "-ec", _BOOT, "boot", name, hosts_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as boot:
        if not boot.stdout.readline():
            raise RuntimeError(f"The host {name} did not start.")
        (first,) = psutil.Process(boot.pid).children()
        yield Host(name, addresses[name], first.pid, env)
