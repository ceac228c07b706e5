"""Apart from the tests, so that a spawned process imports little."""

import torch
from torch import distributed

from reap_ray.common.location import Location
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.loop import train


def train_as_one_of_two(rank, folder, job, backbone, source):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    run, points = RunFolder(Location.of(folder / "run")), []
    group = Group.current(torch.device("cpu"))
    train(job, backbone, source, run, group, until_epoch=1, report=points.append)
    torch.save([(point["step"], point["train/loss"]) for point in points], folder / str(rank))
    distributed.destroy_process_group()
