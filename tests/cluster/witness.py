"""Plugins that say where they ran. Tests copy this file beside a job, as a user's own."""

import multiprocessing
import socket
import time
from pathlib import Path

import ray
import torch


def zeros(patches, folder: str = ""):
    """Past half-way, training waits while `folder` holds a file called `gate`."""
    if folder and 0.55 <= patches.progress < 1:
        Path(folder, f"trained-{socket.gethostname()}").write_text(
            str(len(multiprocessing.active_children()))
        )
        while Path(folder, "gate").exists():
            time.sleep(0.1)
    return 0 * patches.take(patches.tokens)


def nearest(task, folder: str):
    """An actor waits for the other host's, or it would finish before that one had started."""
    if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        Path(folder, f"scored-{socket.gethostname()}").touch()
        while len(list(Path(folder).glob("scored-*"))) < 2:
            time.sleep(0.1)
    distances = torch.cdist(task.query, task.support)
    by_class = [distances[..., task.support_labels == way] for way in range(task.ways)]
    return -torch.stack([each.amin(dim=-1) for each in by_class], dim=-1)
