"""Adapters, the choice of blocks, the support's own losses, and the caches behind them."""

from collections import Counter

import pytest
import torch
from torch.nn import functional as F

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.split import Split
from reap_ray.common.draws import Draws
from reap_ray.common.errors import ReapError
from reap_ray.config.identity import recipe_differences, recipe_of
from reap_ray.config.loading import load_job, with_values
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.config.unused_keys import unused_key_warnings
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.episodes.tuned import predict_tuned
from reap_ray.features.readouts import READOUTS, STAGES
from reap_ray.finetune import augmentations, feed, losses
from reap_ray.finetune.tuner import FineTuner
from reap_ray.heads.fit import blend_of
from reap_ray.heads.geometry import centre_of, directions
from reap_ray.heads.ridge import Ridge
from tests.backbones.test_encoder import IMAGES
from tests.backbones.test_families import close, load, timm_folder
from tests.support import features_of, same_tensors

LIGHT = {"trains": "lora", "blocks": 2, "steps": 2, "batch_size": 25, "augment": False}
BEST = with_values(load_job("accurate"), {"finetune": LIGHT})
SUPPORT = torch.tensor([[0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23]])
LABELS = SUPPORT[0] // 10


@pytest.fixture
def tuner(backbone, target):
    return lambda device="cpu", **keys: FineTuner(
        Encoder(backbone).to(device), target, with_values(BEST, {"finetune": keys})
    )


def tune(tuner, support=SUPPORT):
    return tuner.tune(support, LABELS, 3, Draws.for_rows(torch.arange(len(support)), 0))


def weights(tuned):
    return tuned.featurizer.encoder.vit.state_dict()


@pytest.mark.parametrize("kind", ["plain", "dinov3", "siglip", "distilled"])
def test_a_split_reads_what_the_whole_does(tmp_path, kind):
    timm_folder(tmp_path, kind)
    encoder = Encoder(load(tmp_path))
    split = Split(encoder, 1, "float32")
    for read in READOUTS.values():
        ours, whole = read(split, split.trunk(IMAGES, STAGES), None), read(encoder, IMAGES, None)
        assert ours.parts == whole.parts
        close(ours.values, whole.values)


@pytest.mark.parametrize(
    ("keys", "blocks", "ending"),
    [
        ({}, "12", ("qkv.weight", "proj.weight")),
        ({"blocks": 99, "loss": "prototypes"}, "012", ("qkv.weight", "proj.weight")),
        ({"trains": "norms", "blocks": 1}, "2", ("1.weight", "1.bias", "2.weight", "2.bias")),
        ({"trains": "all", "backbone_lr": 1e-3, "registers": 2, "loss": "classifier"}, "12", ""),
    ],
)
def test_only_what_was_chosen_changes(tuner, backbone, keys, blocks, ending):
    used = tuner(**keys)
    after = weights(tune(used))
    assert after.keys() == backbone.tensors.keys()
    changed = {name for name in after if not torch.equal(after[name], backbone.tensors[name])}
    expected = {
        name
        for name in after
        if name.startswith(tuple(f"blocks.{index}." for index in blocks)) and name.endswith(ending)
    }
    assert changed == {name for name in expected if keys.get("trains") != "norms" or "norm" in name}
    assert same_tensors(weights(tune(used)), after)


@pytest.mark.parametrize(("shots", "keys"), [(1, {}), (3, {"steps": 0}), (3, {"adapter_lr": 0})])
def test_with_nothing_to_learn_it_is_the_frozen_result(tuner, backbone, target, shots, keys):
    episodes = sample_episodes(
        target, EpisodeSpec(seed=0, ways=3, shots=shots, queries=4), range(3)
    )
    features = features_of(Encoder(backbone), target, range(50), BEST.eval)
    tuned = predict_tuned(tuner(**keys), episodes, [Setting.FINETUNE])[Setting.FINETUNE]
    assert torch.equal(tuned, predict_frozen(features, episodes, Ridge(), transductive=False))


def test_the_closed_form_is_ridge_on_the_other_images():
    points, targets = torch.randn(1, 12, 20), F.one_hot(LABELS).float()
    logits = losses.leave_one_out_logits(points, targets)[0]
    rows = F.pad(points[0], (0, 1), value=1)
    for image in range(12):
        others = torch.arange(12) != image
        system = rows[others].T @ rows[others] + 0.1 * torch.eye(21)
        expected = rows[image] @ torch.linalg.solve(system, rows[others].T @ targets[others])
        torch.testing.assert_close(logits[image], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("loss", losses.SUPPORT_LOSSES)
def test_batches_with_few_companions_still_lower_the_loss(tuner, monkeypatch, loss):
    monkeypatch.setattr(losses, "_MOST_COMPANIONS", 5)

    def after(steps):
        used = tuner(loss=loss, steps=steps, batch_size=5, adapter_lr=5e-3)
        tuned = tune(used)
        points = blend_of(tuned.evidence)(tuned.evidence.support.values)
        logits = losses.SUPPORT_LOSSES[loss](
            directions(points, centre_of(points)), F.one_hot(LABELS).float()
        )
        return F.cross_entropy(5 * logits[0], LABELS)

    assert after(6) < 0.9 * after(0)


def test_micro_batches_and_full_caches_change_no_result(tuner, monkeypatch):
    whole = weights(tune(tuner()))
    monkeypatch.setattr(augmentations, "_DECODED_BYTES", 20_000)
    monkeypatch.setattr(feed, "_TOKEN_BYTES", 1)
    torch.testing.assert_close(weights(tune(tuner(micro_batch_size=5))), whole, atol=2e-5, rtol=0)


def test_episodes_tuned_together_learn_their_own_registers(tuner):
    keys = {"adapter_lr": 0, "registers": 2, "batch_size": 6, "micro_batch_size": 5}
    alone, together = tune(tuner(**keys)), tune(tuner(**keys), torch.cat([SUPPORT, SUPPORT + 4]))
    torch.testing.assert_close(
        together.featurizer.registers[:1], alone.featurizer.registers, atol=1e-4, rtol=0
    )
    assert not torch.allclose(
        alone.featurizer.registers, tune(tuner(**keys, steps=0)).featurizer.registers, atol=1e-3
    )


@pytest.mark.parametrize(("keys", "views"), [({}, 2), ({"augment": True, "views": 3}, 5)])
def test_each_image_is_decoded_and_each_view_meets_the_trunk_once(tuner, monkeypatch, keys, views):
    decoded, trunked, images, trunk = Counter(), [], ImageSet.images, Split.trunk
    monkeypatch.setattr(ImageSet, "images", lambda s, i: decoded.update(i) or images(s, i))
    monkeypatch.setattr(Split, "trunk", lambda s, x, n: trunked.append(len(x)) or trunk(s, x, n))
    tune(tuner(steps=6, **keys))
    assert decoded == Counter(SUPPORT[0].tolist()) and sum(trunked) == 12 * views


def test_bfloat16_follows_float32(backbone, target):
    def features(precision):
        job = with_values(BEST, {"finetune.precision": precision, "eval.precision": precision})
        return tune(FineTuner(Encoder(backbone), target, job)).evidence.support.values[0]

    assert 0.99 < F.cosine_similarity(features("bfloat16"), features("float32")).min() < 1


def test_divergence_is_named(tuner):
    with pytest.raises(ReapError, match="diverged"):
        tune(tuner(adapter_lr=1e30))


def test_a_frozen_run_resumes_whatever_its_job_now_says_of_fine_tuning():
    for settings, differs in (("frozen", False), ("finetune", True)):
        now = with_values(BEST, {"eval.settings": settings})
        stored = now.model_copy(update={"finetune": Job().finetune})
        assert bool(recipe_differences(recipe_of(stored), recipe_of(now))) == differs


def test_the_rate_that_lora_ignores_is_pointed_out():
    job = with_values(BEST, {"eval.settings": "finetune", "finetune.backbone_lr": 1e-3})
    (warning,) = unused_key_warnings(["finetune.backbone_lr", "finetune.blocks"], job)
    assert "finetune.adapter_lr" in warning


@pytest.mark.usefixtures("gpu")
def test_cuda_follows_the_cpu(tuner):
    on_gpu, on_cpu = (weights(tune(tuner(device, batch_size=5))) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-3, rtol=0, check_device=False)
