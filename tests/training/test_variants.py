"""One step of each variant that the bundled jobs run, and what sets it apart."""

from dataclasses import dataclass

import pytest
import torch

from reap_ray.backbones.backbone import LEARNED_REGISTERS
from reap_ray.config.loading import bundled_jobs, load_job, with_values
from reap_ray.config.trials import representative_trials
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper
from tests.support import backbone_of, tiny_vit

BACKBONE = backbone_of(tiny_vit(depth=12))


def trials(name):
    job = load_job(name)
    return representative_trials(job) if job.kind == "sweep" else [job]


@dataclass
class Step:
    state: TrainState
    inputs: list
    """Of each block."""

    @property
    def lengths(self):
        return [tokens.shape[1] for tokens in self.inputs]

    @property
    def tau(self):
        return self.state.model.perturbed.tau.item()

    @property
    def learned(self):
        return self.state.model.encoder.to_backbone(BACKBONE.origin).tensors.get(LEARNED_REGISTERS)


@pytest.fixture
def step(source):
    def step(name, trial=None):
        job = next(job for job in trials(name) if trial in (None, job.name))
        job, group = with_values(job, {"train.batch_size": 4}), Group(torch.device("cpu"))
        if job.method.name in ("pmf", "style-adv"):
            job = with_values(job, {"method.args": {"ways": 2, "shots": 1, "queries": 1}})
        taken = Step(TrainState.fresh(BACKBONE, job, 4, group.device), [])
        for block in taken.state.model.encoder.vit.blocks:
            block.norm1.register_forward_pre_hook(
                lambda _, args: taken.inputs.append(args[0].detach())
            )
        images = source.taught(torch.eye(4)[source.labels].numpy()) if job.distils else source
        Stepper(taken.state, job, group)(SourceBatches(images, job, 32, group)[0], 0.0)
        return taken

    return step


@pytest.mark.parametrize("name", bundled_jobs())
def test_every_jobs_last_trial_takes_a_step(step, name):
    state = step(name, trials(name)[-1].name).state
    assert state.is_finite()
    assert not torch.equal(state.model.encoder.vit.cls_token, BACKBONE.tensors["cls_token"])


def test_table_2(step):
    arms = {job.name: step("table2", job.name) for job in trials("table2")}
    lengths = {name: arm.lengths[0] for name, arm in arms.items()}
    assert lengths == {
        "baseline": 17,
        "random-registers": 33,
        "reap": 33,
        "random-mask": 5,
        "cluster-mask": 5,
    }
    assert torch.equal(arms["random-registers"].inputs[0][:, :17], arms["baseline"].inputs[0])
    assert torch.equal(arms["reap"].inputs[0][:, :5], arms["cluster-mask"].inputs[0])
    assert not torch.equal(arms["random-mask"].inputs[0], arms["cluster-mask"].inputs[0])
    assert all(arm.learned is None for arm in arms.values())


def test_figure_1(step):
    def arm(kind, depth):
        return step("figure1", f"register_kind={kind},register_depth={depth},registers=4")

    shallow, deep = arm("learnable", "shallow"), arm("learnable", "deep")
    assert shallow.learned.shape == (1, 4, 32) and deep.learned.shape == (12, 4, 32)
    for taken, block, is_shared in [(shallow, 0, True), (shallow, 5, False), (deep, 5, True)]:
        assert torch.equal(*taken.inputs[block][:2, 1:5]) == is_shared
    assert (deep.learned[5] - deep.inputs[5][0, 1:5]).abs().max() == pytest.approx(1e-3, rel=0.01)
    shallow, deep = arm("random", "shallow"), arm("random", "deep")
    assert deep.inputs[5][:, -4:].std() == pytest.approx(0.1, rel=0.15)
    assert shallow.inputs[5][:, -4:].std() > 0.3 and deep.learned is None


def test_figures_9_and_10(step):
    assert step("figure9a", "block=4").lengths == [17] * 4 + [33] * 8
    kept = [
        step("figure9b", f"anchor_ratio={ratio},descriptor={descriptor}").inputs[0][:, :5]
        for ratio, descriptor in [(0.7, "pixels"), (0.1, "pixels"), (0.7, "mean")]
    ]
    assert not torch.equal(kept[0], kept[1]) and not torch.equal(kept[0], kept[2])
    assert step("figure10a", "replace_ratio=0.5").state.window[2] == 0.5
    assert step("figure10b", "registers=64").lengths[0] == 17 + 64


def test_figure_11(step):
    fixed, learned = (step("figure11", f"noise_std=0.5,learn_noise_std={x}") for x in (False, True))
    assert fixed.tau == 0.5 and abs(learned.tau - 0.5) == pytest.approx(1e-5, rel=0.05)
    assert fixed.inputs[0][:, 5:].std() == pytest.approx(0.5, rel=0.05)
    assert not load_job("sweep").method.learn_noise_std


def test_the_released_recipe(step):
    state = step("released").state
    assert type(state.optimizer) is torch.optim.AdamW
    assert [(g["lr"], g["weight_decay"]) for g in state.optimizer.param_groups] == [
        (1e-6, 0.01),
        (1e-3, 0.01),
    ]
    assert state.model.perturbed.counts_per_batch
