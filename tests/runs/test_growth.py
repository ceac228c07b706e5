"""What is stored as a run grows long, or its classes many."""

import json

import pyarrow as pa
import torch

from reap_ray.backbones.tensor_files import unpack_tensors
from reap_ray.common.location import Location
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.files import class_summary
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.report.plots import confusion_figure
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import HistoryWriter, read_history, rewrite_history
from reap_ray.training.group import Group
from reap_ray.training.loop import train


def test_no_write_of_the_curves_grows_with_the_run(tmp_path):
    run, points = RunFolder(Location.of(tmp_path)), [{"step": step} for step in range(1, 2001)]
    writer = HistoryWriter(run)
    for start in range(0, 2000, 50):
        writer.append(points[start : start + 50])
    assert [len(file.read_json()["history"]) for file in (run / "curves").children()] == [200] * 10
    assert read_history(run) == points and read_history(run, after_step=1234) == points[1234:]
    rewrite_history(run, until_step=777)
    assert read_history(run) == run.read("metrics")["history"] == points[:777]


def test_a_checkpoint_carries_only_the_latest_points(make_job, backbone, source, tmp_path):
    run, job = RunFolder(Location.of(tmp_path)), make_job({"train.log_steps": 1})
    train(job, backbone, source, run, Group(torch.device("cpu")), until_epoch=1)
    file = run / "checkpoints/step-00000004.safetensors"
    assert unpack_tensors(file.read_bytes(), file)[1]["history"] == read_history(run)[1:]


def test_the_summary_of_many_classes_is_sparse():
    rows = range(6000)
    digests = pa.array([n.to_bytes(16) for n in rows], pa.binary(16))
    table = pa.table({"class_name": [f"{n // 2:04d}" for n in rows], "digest": digests})
    images = ImageSet(Location.of("."), table, "")
    episodes = sample_episodes(images, EpisodeSpec(seed=0, ways=5, shots=1, queries=1), range(4000))
    summary = class_summary(images, episodes, torch.zeros_like(episodes.query_labels))
    assert len(json.dumps(summary)) < 500_000
    assert sum(count for *_, count in summary["cells"]) == 20_000
    assert sum(count for true, called, count in summary["cells"] if true == called) == 4000
    assert confusion_figure(summary, "").axes[0].images[0].get_array().shape == (500, 500)
