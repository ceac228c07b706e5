"""A warning fits the job, and says what to do."""

import pytest
import torch

from reap_ray.config.loading import with_values
from reap_ray.jobs.checks.dry_run import plan_lines
from reap_ray.jobs.checks.preflight import preflight
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.training.state import TrainState
from tests.support import backbone_of, tiny_vit, write


def test_only_a_job_that_ends_within_the_dip_is_told_of_it(make_job, tmp_path, caplog):
    vit = tiny_vit()
    for block in vit.blocks:  # a model whose features come from its patches alone
        block.attn.proj.weight.data *= 20
    weights = write(tmp_path / "frail.safetensors", backbone_of(vit).to_bytes())
    job = make_job(
        {"backbone.weights": str(weights), "method": {"replace_ratio": 1, "noise_std": 100}}
    )

    def warnings(changes):
        caplog.clear()
        list(plan_lines(preflight(with_values(job, changes), ThisProcess())))
        return " ".join(each.message for each in caplog.records if each.levelname == "WARNING")

    assert not warnings({"train.epochs": 250})
    assert not warnings({"train.epochs": 150, "method.fade_in_steps": 200})
    for words in ("With 4 planned", "train.epochs=250", "backbone.average=auto"):
        assert words in warnings({})
    assert "probably keep its starting weights" in warnings({"backbone.average": "auto"})


@pytest.mark.parametrize(
    ("loss", "words"), [(3.83, "worse than guessing (2.08)"), (2.1, "at chance (2.08)"), (1.5, "")]
)
def test_a_loss_is_called_what_it_is(make_job, backbone, loss, words):
    warning = TrainState.fresh(backbone, make_job(), 8, torch.device("cpu")).model.loss_warning(
        loss
    )
    assert words in warning if words else warning is None
