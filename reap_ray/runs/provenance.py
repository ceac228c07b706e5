"""Which code and packages made a run."""

import hashlib
import json
import os
import platform
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from reap_ray import __version__
from reap_ray.runs.description import Code

PACKAGE = Path(__file__).parents[1]
COMMIT_VARIABLE = "REAP_CODE_COMMIT"
_PACKAGES = ("torch", "torchvision", "timm", "ray", "mlflow", "pyarrow", "numpy", "pillow")


def code_hash(plugins: Sequence[Path] = ()) -> str:
    hasher = hashlib.sha256()
    for root in (PACKAGE, *plugins):
        for file in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            hasher.update(file.read_bytes())
    return hasher.hexdigest()[:16]


def code_commit() -> str | None:
    """Of a checkout, of an install from git, or as `reap submit` or the image passed it on."""
    if (PACKAGE.parent / ".git").exists():
        try:
            command = ["git", "-C", str(PACKAGE), "rev-parse", "--verify", "--quiet", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
        except OSError:
            return None
    return os.environ.get(COMMIT_VARIABLE) or _installed_commit()


def _installed_commit() -> str | None:
    for record in PACKAGE.parent.glob("reap_ray-*.dist-info/direct_url.json"):
        return json.loads(record.read_text()).get("vcs_info", {}).get("commit_id")
    return None


def describe_code(plugins: Sequence[Path]) -> Code:
    return Code(commit=code_commit(), hash=code_hash(plugins))


def package_versions() -> dict[str, str]:
    ours = {"reap_ray": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _PACKAGES}
