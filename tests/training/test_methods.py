import re
import sys

import pytest
import torch
from torch import multiprocessing

from reap_ray import Classifier, adapt
from reap_ray.analysis.preview import preview_perturbation
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.tensor_files import unpack_tensors
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import InputError
from reap_ray.config.plugins import plugin_sources
from reap_ray.config.source_stage import MethodConfig
from reap_ray.methods import check_method
from reap_ray.methods.reap.perturbation import with_learnable_registers
from reap_ray.migrations.checkpoints import upgraded_checkpoint
from reap_ray.training.group import Group
from reap_ray.training.rehearsal import try_step
from reap_ray.training.sampling import SourceBatches
from tests.backbones.test_families import load, timm_folder
from tests.support import ROOT, backbone_of, picture, same_tensors, tiny_vit, write
from tests.training.gloo_worker import train_as_one_of_two
from tests.training.test_loop import CPU, losses, weights

OWN = "tests.training.own_methods"
EPISODIC = {"method.name": f"{OWN}:Episodic", "train.log_steps": 1}


def faulty(fault):
    return {"method.name": f"{OWN}:Faulty", "method.args.fault": fault}


def curve(run, name):
    return [point[f"train/{name}"] for point in run.read("metrics")["history"]]


@pytest.fixture
def documented(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "extending.md").read_text()
    write(tmp_path / "margin.py", re.search(r"```python\n(# margin.py.*?)```", page, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    yield {"method.name": "margin:CosineMargin"}
    sys.modules.pop("margin", None)


def test_the_documented_method_learns_and_resumes_exactly(fit, documented):
    changes = documented | {"train.epochs": 4, "train.head_lr": 0.05, "train.log_steps": 3}
    unbroken = fit("a", changes)
    torch.manual_seed(1)
    fit("b", changes, until=1)
    assert same_tensors(weights(fit("b", changes)), weights(unbroken))
    assert losses(unbroken)[-1] < 0.7 * losses(unbroken)[0] and curve(unbroken, "scale")[-1] != 10
    assert curve(unbroken, "accuracy")[-1] > 50
    assert read_backbone(unbroken.weights).origin.recipe["method.name"] == "margin:CosineMargin"


def test_the_documented_method_is_swept_and_shipped(make_job, run_here, documented, tmp_path):
    job = make_job(documented | {"kind": "sweep", "sweep.grid": {"method.args.margin": [0, 0.4]}})
    plain, strict = sorted(run_here(job).trials(), key=lambda t: t.read_job().method.args["margin"])
    assert plain.state == strict.state == "finished" and losses(plain) < losses(strict)
    assert plugin_sources(job) == [tmp_path / "margin.py"]


def test_a_cnn_goes_through_a_whole_source_job_and_adapts(make_job, run_here, world, tmp_path):
    timm_folder(tmp_path / "resnet", "resnet")
    changes = {"backbone.weights": str(tmp_path / "resnet")}
    with pytest.raises(InputError, match=r"Set method\.name=supervised"):
        run_here(make_job(changes))
    run = run_here(make_job(changes | {"method.name": "supervised"}))
    assert run.state == "finished" and run.results.results[0].accuracy > 100 / 3
    classifier, images = adapt(world / "target", weights=str(run)), [picture(22, 99)]
    classifier.save(tmp_path / "classifier")
    assert Classifier.load(tmp_path / "classifier").predict(images) == classifier.predict(images)


def test_supervised_is_reap_with_nothing_perturbed(fit, make_job, backbone, source, caplog):
    plain = fit("a", {"method.name": "supervised"})
    baseline = fit("b", {"method.registers": 0, "method.replace_ratio": 0})
    assert same_tensors(weights(plain), weights(baseline))
    assert read_backbone(plain.weights).origin.noise_std is None
    job = make_job({"method.name": "supervised", "method.fill": "drop"})
    check_method(job)
    assert "Only method.name=reap reads method.registers, method.fill" in caplog.text
    assert preview_perturbation(job, backbone, source) is None
    assert "τ = 0.1" in str(preview_perturbation(make_job(), backbone, source).effect())


def test_batchnorm_keeps_its_statistics_so_micro_batches_change_nothing(fit, tmp_path):
    timm_folder(tmp_path / "resnet", "resnet")
    start, changes = load(tmp_path / "resnet"), {"method.name": "supervised"}
    whole = fit("a", changes, start=start)
    split = fit("b", changes | {"train.micro_batch_size": 5}, start=start)
    assert losses(split) == pytest.approx(losses(whole), abs=1e-4)
    moved = {name for name, new in weights(whole).items() if not new.equal(start.tensors[name])}
    assert "bn1.weight" in moved and not any("running" in name for name in moved)
    with pytest.raises(InputError, match=r"cannot apply to .*resnet\. Set method\.name=supervised"):
        fit("c", start=start)


def test_batch_statistics_resume_exactly_and_validation_leaves_them_alone(fit, tmp_path):
    def validate(encoder):
        encoder(torch.randn(4, 3, 32, 32))
        return 50.0

    timm_folder(tmp_path / "resnet", "resnet")
    start = load(tmp_path / "resnet")
    changes = {"method.name": "supervised", "method.args.train_mode": True, "train.epochs": 2}
    unbroken = weights(fit("a", changes, start=start, validate=validate))
    fit("b", changes, start=start, until=1)
    assert same_tensors(weights(fit("b", changes, start=start)), unbroken)
    assert unbroken["bn1.num_batches_tracked"] == start.tensors["bn1.num_batches_tracked"] + 8


@pytest.mark.parametrize("kind", ["dinov3", "siglip"])
def test_reap_trains_other_vits_and_their_registers_are_kept(fit, tmp_path, kind):
    timm_folder(tmp_path / kind, kind)
    start = load(tmp_path / kind)
    run = fit(
        "a", {"method.register_kind": "learnable", "method.register_depth": "deep"}, start=start
    )
    trained = load(run)
    assert trained.tensors["learned_registers"].shape == (2, 4, 32)
    assert not trained.tensors["blocks.0.norm1.weight"].equal(
        start.tensors["blocks.0.norm1.weight"]
    )
    assert Encoder(trained.resized(48))(torch.ones(1, 3, 48, 48)).isfinite().all()


def test_episodes_are_never_split_and_a_group_has_its_own_rate(fit):
    changes = EPISODIC | {"train.epochs": 2}
    whole, split = fit("a", changes), fit("b", changes | {"train.micro_batch_size": 13})
    assert losses(split) == pytest.approx(losses(whole), abs=1e-4)
    assert abs(curve(whole, "scale")[0] - 10) == pytest.approx(0.5, rel=0.01)
    temperatures = curve(whole, "temperature")
    assert temperatures == [temperatures[0]] * 3 + [temperatures[3]] * 3 != [temperatures[0]] * 6


def test_two_workers_train_uneven_episodes_as_one_does_and_both_report(
    fit, make_job, backbone, source, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    multiprocessing.spawn(
        train_as_one_of_two, (tmp_path, make_job(EPISODIC), backbone, source), nprocs=2
    )
    first, second = (dict(torch.load(tmp_path / rank)) for rank in "01")
    assert first == second and list(first) == [1, 2, 3]
    assert list(first.values()) == pytest.approx(losses(fit("a", EPISODIC)), abs=1e-4)


def test_more_workers_than_episodes_is_explained(make_job, source):
    with pytest.raises(InputError, match=r"Set scaling\.workers=3"):
        SourceBatches(source, make_job(EPISODIC), 32, Group(CPU, 0, 4))[0]


def test_report_gets_each_point_with_its_validation(fit):
    points = []
    run = fit("a", {"train.log_steps": 3}, report=points.append, validate=lambda _: 61.0)
    assert points == run.read("metrics")["history"] and points[-1]["val/accuracy"] == 61


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method.name": "supervized"}, "Did you mean 'supervised'"),
        ({"method.name": "nowhere:Method"}, "Cannot load method.name=nowhere:Method"),
        ({"method.name": f"{OWN}:learned_mask"}, "must name a subclass of reap_ray.Method"),
        (EPISODIC | {"method.args.episode": 1}, "method.args.episode=1.*takes: episodes"),
        ({"method.args.train_mode": 3}, "method.args.train_mode=3"),
        ({"method.fill": "nois"}, "Did you mean 'noise'"),
    ],
)
def test_a_method_is_checked_without_weights(make_job, changes, message):
    with pytest.raises(InputError, match=message):
        check_method(make_job(changes))


def test_a_module_that_fails_to_import_is_located(make_job, tmp_path, monkeypatch):
    write(tmp_path / "broken.py", "import torch\ntorch.nothing\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"nothing.*broken\.py, line 2"):
        check_method(make_job({"method.name": "broken:Method"}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (faulty("ungrouped"), "classifier.weight, classifier.bias of .* would never train"),
        (faulty("unrated"), "no rate for its parameter group.* other"),
        (faulty("stray"), "no checkpoint would keep"),
        (faulty("unmerged"), "Merge the changes in the method's to_backbone"),
        (faulty("bare"), "must return StepOutput"),
        (faulty("detached"), "must be a tensor with a gradient"),
        (faulty("reserved"), "metric named 'epoch'"),
        ({"method.name": "reap_ray.methods.base:Method"}, "must define forward"),
        ({"method.fill": f"{OWN}:learned_mask"}, "would never train.*reap_ray.Method"),
        ({"method.selection": f"{OWN}:learned_scores"}, "would never train.*reap_ray.Method"),
        ({"method.block": 3}, "numbered 0 to 2"),
    ],
)
def test_a_trial_step_finds_faults(make_job, backbone, source, changes, message):
    with pytest.raises(InputError, match=message):
        try_step(make_job(changes), backbone, source)


@pytest.mark.parametrize(
    "changes",
    [EPISODIC, {"method.fill": f"{OWN}:innocent_fill"}, {"method.register_kind": "learnable"}],
)
def test_a_trial_step_of_a_sound_method_leaves_no_trace(make_job, backbone, source, changes):
    before = torch.get_rng_state()
    try_step(make_job(changes), backbone, source)
    assert torch.equal(torch.get_rng_state(), before)
    assert same_tensors(backbone.tensors, backbone_of(tiny_vit()).tensors)


def test_a_methods_own_exception_passes_through_with_its_frame(fit):
    with pytest.raises(ZeroDivisionError) as raised:
        fit("a", faulty("raises"))
    assert raised.traceback[-1].path.name == "own_methods.py"


def test_metrics_keep_their_names_and_may_be_undefined(fit):
    with pytest.raises(InputError, match=r"\['step0'\] and then \['step1'\]"):
        fit("a", faulty("changing"))
    (point,) = fit("b", faulty("undefined")).read("metrics")["history"]
    assert "train/loss" in point and "train/ratio" not in point


def test_a_checkpoint_of_another_model_is_refused_by_name(fit):
    fit("a", faulty("none"))
    with pytest.raises(InputError, match="they differ in extra"):
        fit("a", faulty("grown") | {"train.epochs": 2})


def test_checkpoints_name_their_moments_and_hold_each_tensor_once(fit, backbone):
    file = fit("a") / "checkpoints" / "step-00000004.safetensors"
    tensors, header = unpack_tensors(file.read_bytes(), file)
    assert header["format"] == 2 and "optimizer/encoder.vit.cls_token/exp_avg" in tensors
    assert sum(key.startswith("model/") for key in tensors) == len(backbone.tensors) + 3


@pytest.mark.parametrize("family", [{"pre_norm": True}, {"init_values": 0.5, "reg_tokens": 2}])
def test_format_1_numbered_its_moments_in_timms_order(family):
    method = MethodConfig(register_kind="learnable")
    start = with_learnable_registers(backbone_of(tiny_vit(depth=11, **family)), method, 0)
    learned, *vit = (f"encoder.{name}" for name, _ in Encoder(start).named_parameters())
    names = ["perturbed.tau", *vit, learned, "classifier.weight", "classifier.bias"]
    old = {f"model/{n.replace('encoder', 'perturbed.encoder')}": None for n in sorted(names)}
    old |= {f"optimizer/{number}/step": name for number, name in enumerate(names)}
    old |= {"window": torch.tensor([3.0, 0.5, 1.5, 2])}
    new, header = upgraded_checkpoint(old, {"format": 1})
    assert [new[f"optimizer/{name}/step"] for name in names] == names
    assert new["window"].tolist() == [3, 50, 1.5] and header["window_steps"] == 2
