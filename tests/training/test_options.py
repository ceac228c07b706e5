import math

import pytest
import timm
import torch

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.export import export_for_timm
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.config.source_stage import TrainConfig
from reap_ray.methods.reap.perturbation import PerturbedEncoder
from reap_ray.training.group import Group
from reap_ray.training.optimizers import rate_share
from reap_ray.training.sampling import SourceBatches
from tests.backbones.test_families import load, timm_folder
from tests.support import same_tensors
from tests.training.test_loop import CPU, losses, weights
from tests.training.test_methods import curve

ONE_PLAIN_STEP = {
    "method.name": "supervised",
    "train": {"batch_size": 64, "optimizer": "sgd", "backbone_lr": 1.0, "head_lr": 0},
}
EVERYTHING = {
    "train": {
        "epochs": 3,
        "warmup_epochs": 0.5,
        "schedule": "cosine",
        "layer_decay": 0.7,
        "label_smoothing": 0.1,
        "clip_norm": 0.5,
        "log_steps": 1,
    },
    "method": {"noise_tokens": 2, "fade_in_steps": 6},
}


def moves(run, start):
    return {name: new - start.tensors[name] for name, new in weights(run).items()}


def test_rates_warm_up_fall_and_then_stay():
    config = TrainConfig(
        epochs=9, warmup_epochs=1, schedule="cosine", schedule_epochs=3, final_lr_share=0.1
    )
    shares = [rate_share(config, step, 4) for step in range(36)]
    assert shares[:5] == [0.25, 0.5, 0.75, 1, 1] and shares[8] == pytest.approx(0.55)
    assert shares[4:] == sorted(shares[4:], reverse=True) and shares[12:] == [0.1] * 24
    with pytest.raises(ValueError, match="before the warm-up does"):
        TrainConfig(epochs=2, warmup_epochs=5, schedule="cosine")


@pytest.mark.parametrize("own", [{"train.optimizer": "sgd"}, {"train.lora_rank": 2}])
def test_every_option_resumes_exactly(fit, own):
    unbroken = fit("a", EVERYTHING | own)
    fit("b", EVERYTHING | own, until=1)
    assert same_tensors(weights(fit("b", EVERYTHING | own)), weights(unbroken))
    assert curve(unbroken, "lr_share")[:3] == [0.5, 1, 1]


def test_a_cosine_run_grows_only_along_the_schedule_that_it_began(make_job, run_here):
    cosine = {"train.schedule": "cosine", "data.val": None}
    run_here(make_job(cosine))
    with pytest.raises(InputError, match=r"set train\.schedule_epochs=1;"):
        run_here(make_job(cosine | {"train.epochs": 2}))
    longer = cosine | {"train.epochs": 2, "train.schedule_epochs": 1}
    grown, whole = run_here(make_job(longer)), run_here(make_job(longer | {"name": "whole"}))
    assert same_tensors(weights(grown), weights(whole))


def test_the_warm_up_layer_decay_and_clipping_scale_a_step(fit, backbone):
    def step(name, changes):
        return moves(fit(name, ONE_PLAIN_STEP | changes), backbone)

    plain, decayed = step("plain", {}), step("decayed", {"train.layer_decay": 0.5})
    shares = [
        float(decayed[name].norm() / plain[name].norm())
        for name in ("pos_embed", *(f"blocks.{i}.mlp.fc1.weight" for i in range(3)))
    ]
    assert shares == pytest.approx([1 / 8, 1 / 4, 1 / 2, 1], rel=1e-3)
    warm = step("warm", {"train.warmup_epochs": 4})
    torch.testing.assert_close(warm["pos_embed"], plain["pos_embed"] / 4)

    def length(moved):
        return float(torch.cat([each.flatten() for each in moved.values()]).norm())

    assert 0 < length(step("clipped", {"train.clip_norm": 0.01})) <= 0.01 < length(plain)


def test_layer_decay_knows_the_depth_of_a_cnn(fit, tmp_path):
    timm_folder(tmp_path / "resnet", "resnet")
    start, first = load(tmp_path / "resnet"), "conv1.0.weight"
    plain = moves(fit("a", ONE_PLAIN_STEP, start=start), start)
    decayed = moves(fit("b", ONE_PLAIN_STEP | {"train.layer_decay": 0.5}, start=start), start)
    assert 0 < decayed[first].norm() < 0.3 * plain[first].norm()
    with pytest.raises(InputError, match=r"Set train\.lora_rank=null"):
        fit("c", ONE_PLAIN_STEP | {"train.lora_rank": 2}, start=start)


def test_label_smoothing_keeps_the_loss_above_the_labels_entropy(fit):
    easy = {"method.name": "supervised", "train": {"epochs": 6, "head_lr": 0.1, "augment": False}}
    entropy = -(0.625 * math.log(0.625) + 3 * 0.125 * math.log(0.125))
    smooth = fit("b", easy | {"train.label_smoothing": 0.5})
    assert losses(fit("a", easy))[-1] < entropy < min(losses(smooth))


def test_lora_changes_only_attention_weights_by_its_rank_and_loads_in_timm(fit, backbone, tmp_path):
    run = fit("a", {"train.lora_rank": 2, "train.lora_lr": 0.01})
    moved = {name: move for name, move in moves(run, backbone).items() if move.any()}
    assert moved.keys() == {
        f"blocks.{i}.attn.{n}.weight" for i in range(3) for n in ("qkv", "proj")
    }
    assert {int(torch.linalg.matrix_rank(move, atol=1e-5)) for move in moved.values()} == {2}
    trained, images = read_backbone(run.weights), torch.randn(2, 3, 32, 32)
    export_for_timm(trained, Location.of(tmp_path / "timm"))
    stock = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    torch.testing.assert_close(stock(images), Encoder(trained)(images))


def test_noise_fades_in_from_almost_none_to_all(fit, make_job, backbone, source):
    batch = SourceBatches(source, make_job(), 32, Group(CPU))[0].batch

    def features(changes, **options):
        perturbed = PerturbedEncoder(Encoder(backbone), make_job(changes).method)
        return perturbed(batch.images, batch.draws, **options)

    quiet, noisy = features({"method.registers": 0, "method.fill": "drop"}), features({})
    gaps = [(features({}, faded_in=share) - quiet).norm() for share in (0, 0.5, 1)]
    assert 100 * gaps[0] < gaps[2] == (noisy - quiet).norm() and gaps == sorted(gaps)
    still = {"train": {"backbone_lr": 0, "head_lr": 0, "log_steps": 1}}
    plain, faded = losses(fit("a", still)), losses(fit("b", still | {"method.fade_in_steps": 2}))
    assert plain[2:] == faded[2:] and plain[0] != faded[0]


def test_kept_epochs_are_the_weights_of_shorter_runs(fit):
    run = fit("a", {"train.epochs": 2, "train.keep_epochs": [1]})
    kept = read_backbone(run.weights_of_epoch(1))
    assert kept.origin.epoch == 1 and same_tensors(kept.tensors, weights(fit("b")))
    assert not run.weights_of_epoch(2).exists()
