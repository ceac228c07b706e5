from pathlib import Path

import pytest
import torch

from reap_ray import InputError
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.precision import AUTO_VARIABLE, cpu_gains_from_bfloat16, fastest_precision
from reap_ray.config.target_stage import EvalConfig
from reap_ray.jobs.in_process import ThisProcess
from tests.support import features_of, same_tensors

BFLOAT16 = {"training": "bfloat16", "features": "bfloat16"}


class Machine(ThisProcess):
    def __init__(self, is_fast):
        self._is_fast = is_fast

    def has_fast_bfloat16(self, device):
        return self._is_fast


@pytest.fixture(autouse=True)
def _the_hardware_decides(monkeypatch):
    monkeypatch.delenv(AUTO_VARIABLE)


@pytest.mark.parametrize(
    ("cpuinfo", "gains"),
    [
        ("vendor_id : AuthenticAMD\nflags : avx2 avx512f avx512_bf16", True),
        ("vendor_id : AuthenticAMD\nflags : avx2", False),
        ("vendor_id : GenuineIntel\nflags : avx2 avx512f avx512_bf16", False),
        ("vendor_id : GenuineIntel\nflags : avx512_bf16 amx_bf16 amx_tile", True),
        ("Features : fp asimd svebf16 i8mm bf16", True),
        ("Features : fp asimd asimddp", False),
    ],
)
def test_which_processors_gain_from_bfloat16(monkeypatch, cpuinfo, gains):
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: True)
    assert cpu_gains_from_bfloat16(cpuinfo) == gains


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv(AUTO_VARIABLE, "half")
    with pytest.raises(InputError, match="REAP_AUTO_PRECISION is 'half'"):
        fastest_precision("cpu")


@pytest.mark.parametrize("readout", ["cls", "layers"])
def test_rounded_features_are_close_and_ignore_their_batch(backbone, target, readout):
    encoder = Encoder(backbone)
    configs = [EvalConfig(readout=readout, precision=each) for each in ("float32", "bfloat16")]
    rounded = at_precision(encoder, "bfloat16")
    exact, close = (features_of(encoder, target, range(9), each).values for each in configs)
    assert close.dtype == torch.float32 and not torch.equal(close, exact)
    assert torch.cosine_similarity(close, exact).min() > 0.999
    alone = features_of(encoder, target, [4], configs[1]).values[0]
    assert (alone - close[4]).norm() < (exact[4] - close[4]).norm()
    assert same_tensors(encoder.to_backbone(backbone.origin).tensors, backbone.tensors)
    with pytest.raises(ValueError, match="rounded"):
        rounded.to_backbone(backbone.origin)


def test_a_run_keeps_its_precision_on_another_machine(run_here, make_job, tracked, caplog):
    run = run_here(make_job({"train.epochs": 2, "name": "whole"}), Machine(is_fast=True))
    run_here(make_job(), Machine(is_fast=True))
    assert "slower" not in caplog.text
    moved = run_here(make_job({"train.epochs": 2}), Machine(is_fast=False))
    assert "slower than float32 here" in caplog.text
    assert moved.read("run")["auto_precision"] == BFLOAT16
    tags = [each.data.tags["reap.auto_precision.training"] for each in tracked(make_job())[1]]
    assert tags == ["bfloat16"] * 2
    assert moved.read_job().train.precision == "auto"
    assert moved.results.results[0].precision == "bfloat16"
    assert same_tensors(*(read_backbone(each.weights).tensors for each in (run, moved)))

    (moved / "run.json").delete()
    healed = run_here(make_job({"train.epochs": 2}), Machine(is_fast=False))
    assert healed.read("run")["auto_precision"] == BFLOAT16


def test_each_precision_has_its_own_cache(run_here, make_job):
    def entries(name, is_fast, **keys):
        settings = {"kind": "evaluate", "name": name, "eval.settings": ["frozen", "finetune"]}
        job = make_job(settings | {"finetune.episodes": 1} | keys)
        run_here(job, Machine(is_fast))
        return [
            len(list(Path(job.storage, ".cache", k).iterdir())) for k in ("features", "episodes")
        ]

    assert entries("fast", True) == [1, 2]
    assert entries("slow", False) == [2, 4]
    named = {"eval.precision": "float32", "finetune.precision": "float32"}
    assert entries("named", True, **named) == [2, 4]
    assert entries("tuned", True, **{"eval.precision": "float32"}) == [2, 5]


def test_trials_take_the_precision_of_their_sweep(run_here, make_job):
    grid = {"eval.precision": ["auto", "float32"]}
    job = make_job({"kind": "sweep", "train.epochs": 0, "sweep.grid": grid})
    trials = run_here(job, Machine(is_fast=True)).trials()
    assert [trial.results.results[0].precision for trial in trials] == ["bfloat16", "float32"]
    assert trials[0].read("run")["auto_precision"] == BFLOAT16
