from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.draws import Draws
from reap_ray.config.settings import Setting
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.episodes.tuned import predict_tuned
from reap_ray.finetune.augmentations import Augmentations
from reap_ray.finetune.tuner import FineTuner
from reap_ray.heads.registry import load_head
from tests.support import features_of, same_tensors

SPEC = EpisodeSpec(seed=0, ways=3, shots=2, queries=4)
SETTINGS = [Setting.FINETUNE, Setting.FINETUNE_TRANSDUCTIVE]


@pytest.fixture
def tuner(make_job, backbone, target):
    def tuner(head="centred", device="cpu", reading=(), **finetune):
        scoring = {"head": head, "refine_rounds": 1, **dict(reading)}
        job = make_job({"finetune": finetune, "eval": scoring})
        return FineTuner(Encoder(backbone).to(device), target, job)

    return tuner


@pytest.fixture
def tune(target):
    def tune(tuner, start=0, stop=None):
        episodes = sample_episodes(target, SPEC, range(start, stop or start + 1))
        draws = Draws.for_rows(torch.tensor(episodes.indices), 0)
        return tuner.tune(episodes.support, episodes.support_labels, 3, draws)

    return tune


@pytest.mark.parametrize("head", ["centred", "euclidean", "ridge", "tests.plugins:nearest_image"])
@pytest.mark.parametrize("reading", [{}, {"readout": "layers", "views": "flip"}])
def test_zero_steps_without_registers_is_the_frozen_result(
    tuner, make_job, backbone, target, head, reading
):
    episodes = sample_episodes(target, SPEC, range(5 if reading else 20))
    tuned = predict_tuned(tuner(head, reading=reading, steps=0, registers=0), episodes, SETTINGS)
    config = make_job({"eval": {"head": head, "refine_rounds": 1, **reading}}).eval
    features = features_of(Encoder(backbone), target, range(50), config)
    frozen = load_head(config)
    for transductive, setting in enumerate(SETTINGS):
        assert torch.equal(tuned[setting], predict_frozen(features, episodes, frozen, transductive))


@pytest.mark.parametrize("mode", [{}, {"register_kind": "random"}])
def test_the_order_of_episodes_changes_nothing(tuner, tune, mode):
    used, fresh = tuner(**mode), tuner(**mode)
    for index in (2, 1):
        tune(used, index)
    late, first = tune(used, 0), tune(fresh, 0)
    assert torch.equal(late.evidence.prototypes.means, first.evidence.prototypes.means)
    assert torch.equal(late.featurizer.registers, first.featurizer.registers)
    assert same_tensors(late.featurizer.encoder.state_dict(), first.featurizer.encoder.state_dict())


@pytest.mark.parametrize(
    "mode", [{"backbone_lr": 0}, {"backbone_lr": 0, "register_kind": "random"}]
)
def test_batched_episodes_equal_sequential_ones(tuner, tune, mode):
    batched = tune(tuner(**mode, micro_batch_size=7), 0, 3)
    for index in range(3):
        alone = tune(tuner(**mode), index)
        torch.testing.assert_close(
            batched.evidence.prototypes.means[index],
            alone.evidence.prototypes.means[0],
            atol=1e-4,
            rtol=0,
        )
        torch.testing.assert_close(
            batched.featurizer.registers[index], alone.featurizer.registers[0], atol=1e-4, rtol=0
        )


def test_table_3s_arms_and_the_backbones_rate(tuner, tune, backbone):
    start, learnable = tune(tuner(steps=0)), tune(tuner())
    assert learnable.featurizer.registers.shape == (1, 2, 32)
    assert (
        learnable.featurizer.registers - start.featurizer.registers
    ).abs().max() == pytest.approx(3e-3, rel=0.1)
    assert not torch.equal(*start.featurizer.registers[0])
    assert not same_tensors(learnable.featurizer.encoder.vit.state_dict(), backbone.tensors)
    assert same_tensors(
        tune(tuner(backbone_lr=0)).featurizer.encoder.vit.state_dict(), backbone.tensors
    )
    none, random = tune(tuner(registers=0)), tune(tuner(register_kind="random"))
    assert none.featurizer.registers.numel() == random.featurizer.registers.numel() == 0
    assert not torch.equal(none.evidence.prototypes.means, random.evidence.prototypes.means)


def test_register_starts(tuner, tune):
    corner, mean, noise = (
        tune(tuner(steps=0, register_init=how)).featurizer.registers
        for how in ("corner", "mean", "noise")
    )
    assert not torch.allclose(corner, mean, atol=0.01)
    assert noise.std() == pytest.approx(0.1, rel=0.3)
    assert F.cosine_similarity(*corner[0], dim=0) > 0.999


def test_tuning_lowers_the_loss_on_the_augmented_support(tuner, tune, target):
    episodes = sample_episodes(target, SPEC, range(1))
    views = Augmentations(target, 32, seed=0, fixed=[], augments=True, mirrors=True)
    pixels = views.pixels([(index, 0) for index in episodes.support[0].tolist()])

    def loss(steps):
        tuned = tune(tuner(steps=steps, views=1, register_lr=1e-2, head_lr=1e-3))
        registers = tuned.featurizer.registers.expand(6, -1, -1)
        features = tuned.featurizer.encoder(pixels, registers)
        return F.cross_entropy(
            tuned.evidence.prototypes.logits(features[None])[0], episodes.support_labels
        )

    assert loss(30) < 0.8 * loss(0)


def test_predictions_ignore_query_labels_and_other_queries(tuner, target):
    episodes = sample_episodes(target, SPEC, range(1))
    blind = replace(episodes, query_labels=None, query=episodes.query[:, :5])
    whole, few = (predict_tuned(tuner(), each, SETTINGS)["finetune"] for each in (episodes, blind))
    assert torch.equal(whole[:, :5], few)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("mode", [{}, {"register_kind": "random"}])
def test_cuda_follows_the_cpu(tuner, tune, mode):
    on_gpu, on_cpu = tune(tuner(device="cuda", **mode)), tune(tuner(**mode))
    torch.testing.assert_close(
        on_gpu.evidence.prototypes.means.cpu(), on_cpu.evidence.prototypes.means, atol=0.02, rtol=0
    )
