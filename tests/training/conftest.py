import pytest
import torch

from reap_ray.common.location import Location
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.loop import train


@pytest.fixture
def fit(make_job, backbone, source, tmp_path):
    def fit(name, changes=None, until=None, device="cpu", start=backbone, **options):
        job, run = make_job(changes), RunFolder(Location.of(tmp_path / name))
        group = Group(torch.device(device))
        train(job, start, source, run, group, until_epoch=until or job.train.epochs, **options)
        return run

    return fit
