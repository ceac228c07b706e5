import resource
import signal

import pytest
import torch

from reap_ray.backbones.weights.sources import load_backbone, read_backbone
from reap_ray.common.errors import ReapError
from reap_ray.common.location import Location
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.methods.base import Method
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.optimizers import load_moments
from reap_ray.training.sampling import SourceBatches
from tests.support import needs_cuda, same_tensors, tiny_vit

CPU = torch.device("cpu")


def weights(run):
    return read_backbone(run.weights).tensors


def losses(run):
    return [point["train/loss"] for point in run.read("metrics")["history"]]


def test_the_seeded_loss_curve(fit):
    """A refactor must keep this. A deliberate change to training updates it."""
    recorded = [1.4551, 1.3722, 1.5142, 1.4960]
    assert losses(fit("a", {"train.log_steps": 1})) == pytest.approx(recorded, abs=2e-4)


def test_a_mid_epoch_resume_past_a_damaged_checkpoint_is_exact(fit, caplog):
    changes = {"train.epochs": 3, "train.checkpoint_steps": 3, "train.log_steps": 5}
    unbroken, broken = fit("a", changes), fit("b", changes, until=2)
    newest = broken / "checkpoints" / "step-00000008.safetensors"
    newest.write_bytes(newest.read_bytes()[:1000])
    (broken / "checkpoints" / "step-00000099.safetensors").write_bytes(b"an orphan")
    fit("b", changes)
    assert "is damaged" in caplog.text and "from step 6" in caplog.text
    assert same_tensors(weights(broken), weights(unbroken)) and losses(broken) == losses(unbroken)
    assert len((broken / "checkpoints").children(hidden=True)) == 3


def test_weights_that_were_saved_channels_last_resume_exactly(fit, tmp_path):
    vit = tiny_vit().to(memory_format=torch.channels_last)
    torch.save(vit.state_dict(), tmp_path / "vit.pth")
    start = load_backbone(BackboneConfig(weights=str(tmp_path / "vit.pth"), image_size=32, heads=2))
    changes = {"train.epochs": 2}
    fit("resumed", changes, until=1, start=start)
    resumed, unbroken = (fit(name, changes, start=start) for name in ("resumed", "unbroken"))
    assert same_tensors(weights(resumed), weights(unbroken))


def test_moments_take_the_layout_of_a_methods_own_weights():
    layer = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    optimizer, moment = torch.optim.Adam(layer.named_parameters()), torch.randn(4, 3, 2, 2)
    load_moments(optimizer, {"weight/exp_avg": moment, "weight/step": torch.tensor(1.0)})
    loaded = optimizer.state[layer.weight]["exp_avg"]
    assert loaded.equal(moment) and loaded.stride() == layer.weight.stride()


@pytest.mark.parametrize("selection", ["cluster", "threshold"])
def test_micro_batches_do_not_change_the_losses(fit, selection):
    changes = {"method.selection": selection, "method.threshold": 0.8, "train.log_steps": 1}
    whole, split = fit("a", changes), fit("b", changes | {"train.micro_batch_size": 5})
    assert losses(split) == pytest.approx(losses(whole), abs=1e-4)


def test_ranks_split_one_global_batch_and_epochs_differ(make_job, source):
    def batch(step, *place):
        return SourceBatches(source, make_job(), 32, Group(CPU, *place))[step].batch

    shares = [batch(1, rank, 3) for rank in range(3)]
    for whole, parts in zip(batch(1), zip(*shares, strict=True), strict=True):
        assert torch.equal(whole, torch.cat(parts))
    keys = torch.cat([batch(step).keys for step in range(8)])
    assert len(keys.unique()) == 2 * len(source)
    sampler = Method.sampler(source.labels, make_job())
    assert sorted(i for step in range(4) for i in sampler.indices(step)) == list(range(64))


def test_decoding_processes_change_nothing(fit):
    assert same_tensors(weights(fit("a")), weights(fit("b", decode_processes=1)))


def test_the_best_epoch_survives_a_resume(fit):
    scores, changes = iter([50.0, 70.0, 60.0]), {"train.epochs": 3, "train.select": "best"}
    fit("a", changes, until=2, validate=lambda _: next(scores))
    run = fit("a", changes, validate=lambda _: next(scores))
    assert read_backbone(run.weights).origin.epoch == 2
    assert same_tensors(weights(run), weights(fit("b", {"train.epochs": 2})))


def test_a_non_finite_loss_stops_before_a_checkpoint(fit, tmp_path):
    changes = {"method.fill": "tests.plugins:poisoned", "train.checkpoint_steps": 1}
    with pytest.raises(ReapError, match="not finite at step 3; the checkpoint of step 2 is intact"):
        fit("a", changes)
    assert RunFolder(Location.of(tmp_path / "a")).read("status")["checkpoint_step"] == 2


def test_a_write_that_the_system_cuts_short_loses_nothing(fit):
    changes = {"train.epochs": 2}
    fit("a", changes, until=1)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(ReapError, match=r"Cannot write a checkpoint.*step 4 is intact"):
            fit("a", changes)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert same_tensors(weights(fit("a", changes)), weights(fit("b", changes)))


def test_checkpoints_also_go_by_the_clock(fit):
    run = fit("a", {"train.checkpoint_minutes": 1e-9})
    assert [entry["step"] for entry in run.read("checkpoints/index")["checkpoints"]] == [3, 4]


def test_a_loss_at_chance_is_flagged(fit, caplog):
    fit("a", {"method.replace_ratio": 1})
    assert "still at chance" in caplog.text and "method.registers=0" in caplog.text


def test_the_advice_at_chance_names_no_setting_that_the_run_has(fit, caplog):
    fit("a", {"method.replace_ratio": 1, "method.registers": 0})
    assert "method.fill=drop" in caplog.text and "method.registers" not in caplog.text


def test_bfloat16_stays_close_to_float32(fit):
    assert losses(fit("a", {"train.precision": "bfloat16"})) == pytest.approx(
        losses(fit("b")), abs=0.05
    )


@needs_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_training_follows_the_cpu(fit, compiled):
    on_gpu = fit("a", {"train.compile": compiled}, device=torch.device("cuda"), decode_processes=2)
    assert losses(on_gpu) == pytest.approx(losses(fit("b")), abs=0.05)
