import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reap_ray.backbones.blocks import fused_attention
from reap_ray.common.errors import InputError
from reap_ray.config.identity import training_recipe
from reap_ray.config.loading import load_job
from reap_ray.config.trials import representative_trials
from reap_ray.methods.attn_temp import uniform_attention
from reap_ray.methods.base import Context
from reap_ray.methods.pmf import Pmf
from reap_ray.methods.style_adv import Style
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from tests.backbones.test_families import load, timm_folder
from tests.support import same_tensors
from tests.training.test_loop import CPU, losses, weights
from tests.training.test_methods import curve

EPISODE = {"ways": 2, "shots": 2, "queries": 2, "episodes_per_epoch": 8}
RIVALS = {"attn-temp": {}, "cd-cls": {}, "pmf": EPISODE, "style-adv": EPISODE}
FIRST = Context(step=0, epoch=0, progress=0.0, seed=0, largest=int)


def rival(name, **arguments):
    method = {"name": name, "args": RIVALS[name] | arguments, "registers": 16}
    return {"method": method, "train.log_steps": 1}


@pytest.fixture
def begin(make_job, backbone, source):
    def begin(name, **arguments):
        job = make_job(rival(name, **arguments))
        model = TrainState.fresh(backbone, job, len(source.counts), CPU).model
        return model, SourceBatches(source, job, 32, Group(CPU))[0].batch

    return begin


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_learns_resumes_exactly_and_ignores_micro_batches(fit, name):
    changes = rival(name) | {"train": {"epochs": 5, "head_lr": 0.02, "augment": False}}
    whole = fit("a", changes)
    assert np.mean(losses(whole)[-4:]) < 0.9 * np.mean(losses(whole)[:4])
    fit("b", changes, until=4)
    assert same_tensors(weights(fit("b", changes)), weights(whole))
    split = fit("c", changes | {"train.micro_batch_size": 5}, until=1)
    assert losses(split) == pytest.approx(losses(whole)[:4], abs=2e-3)


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_trains_in_bfloat16_and_with_lora(fit, backbone, name):
    trained = weights(fit("a", rival(name) | {"train": {"precision": "bfloat16", "lora_rank": 2}}))
    layer = "blocks.0.attn.proj.weight"
    assert trained.keys() == backbone.tensors.keys()
    assert not trained[layer].equal(backbone.tensors[layer])


def test_attn_temp_draws_uniform_blocks_once_an_epoch(fit):
    run = fit("a", rival("attn-temp", uniform_share=0.5) | {"train.epochs": 5})
    by_epoch = np.reshape(curve(run, "uniform_blocks"), (5, 4))
    assert (by_epoch == by_epoch[:, :1]).all() and len(set(by_epoch[:, 0])) > 1


def test_uniform_attention_is_zero_logits_and_trains_no_query_or_key(begin):
    query, key, value = torch.randn(3, 2, 2, 5, 4)
    expected = fused_attention(0 * query, key, value, None)
    torch.testing.assert_close(uniform_attention(query, key, value, None), expected)
    model, batch = begin("attn-temp", uniform_share=1)
    model(batch, FIRST).loss.mean().backward()
    for block in model.encoder.vit.blocks:
        assert [bool(part.any()) for part in block.attn.qkv.weight.grad.chunk(3)] == [0, 0, 1]


def test_cd_cls_keeps_a_random_cls_token_and_turns_domain_tokens_away_from_it(fit, begin, backbone):
    run = fit("a", rival("cd-cls", token_lr=1e-4) | {"train.epochs": 2})
    model, batch = begin("cd-cls", orthogonality=0)
    kept = weights(run)["cls_token"]
    assert kept.equal(model.encoder.vit.cls_token) and not kept.equal(backbone.tensors["cls_token"])
    assert curve(run, "token_cosine")[-1] < 0.7 * curve(run, "token_cosine")[0]
    model(batch, FIRST).loss[batch.labels == 2].sum().backward()
    assert model.domain_tokens.grad.any(dim=1).tolist() == [False, False, True, False]


def test_cd_cls_needs_a_cls_token(fit, tmp_path):
    timm_folder(tmp_path / "pooled", "siglip")
    with pytest.raises(InputError, match="has none"):
        fit("a", rival("cd-cls"), start=load(tmp_path / "pooled"))


@pytest.mark.parametrize("name", ["attn-temp", "cd-cls", "style-adv"])
def test_a_rival_trains_a_vit_with_rotary_positions(fit, tmp_path, name):
    timm_folder(tmp_path / "dinov3", "dinov3")
    start, layer = load(tmp_path / "dinov3"), "blocks.0.attn.proj.weight"
    assert not weights(fit("a", rival(name), start=start))[layer].equal(start.tensors[layer])


def test_episodes_hold_distinct_images_of_distinct_classes(make_job, caplog):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [9, 3, 4, 6]))
    sampler = Pmf.sampler(labels, make_job(rival("pmf")))
    rows = np.concatenate([sampler.indices(step) for step in range(30)])
    classes = labels[rows].reshape(60, 2, 4)
    assert sampler.steps_per_epoch == 4 and all(len(set(row)) == 8 for row in rows)
    assert (classes == classes[..., :1]).all() and (classes[:, 0] != classes[:, 1]).all()
    assert set(rows.flatten()) == set(np.flatnonzero(labels != 1))
    assert "1 class(es) of the source have fewer than 4 images" in caplog.text
    with pytest.raises(InputError, match="takes 2 classes of 7 images, and the source has 1"):
        Pmf.sampler(labels, make_job(rival("pmf", shots=5)))


def test_pmf_classifies_each_episode_against_its_own_prototypes(begin):
    model, batch = begin("pmf")
    expected = []
    for first, second in model.encoder(batch.images).view(2, 2, 4, -1):
        means = torch.stack([first[:2].mean(dim=0), second[:2].mean(dim=0)])
        cosines = F.cosine_similarity(torch.cat([first[2:], second[2:]])[:, None], means, dim=2)
        expected.append(F.cross_entropy(10 * cosines, torch.tensor([0, 0, 1, 1])))
    torch.testing.assert_close(model(batch, FIRST).loss, torch.stack(expected).mean())


def test_style_adv_attacks_by_signed_steps_that_raise_the_source_loss(begin):
    model, batch = begin("style-adv", step_sizes=[0.08])
    tokens = model.encoder.run_blocks(model.encoder.embed(batch.images), range(1)).detach()
    styles = model.attack(tokens, batch.labels, FIRST)
    assert all(parameter.grad is None for parameter in model.parameters())
    for attacked, own in zip(styles[0], Style.of(tokens[:, 1:]), strict=True):
        assert (attacked - own - 16 / 255).abs().flatten().tolist() == pytest.approx(
            [0.08] * own.numel(), abs=1e-5
        )
    harm = [
        model.source_loss(model.features(tokens, 0, styles[:count]), batch.labels)
        for count in range(3)
    ]
    assert harm[0] < harm[1] < harm[2]


def test_style_adv_with_no_style_applied_counts_the_clean_episode_twice(begin):
    model, batch = begin("style-adv", apply_share=0)
    episode = Pmf.forward(model, batch, FIRST).loss
    source = model.source_loss(model.encoder(batch.images), batch.labels)
    torch.testing.assert_close(model(batch, FIRST).loss, 2 * episode + source)
    metrics = begin("style-adv", apply_share=1)[0](batch, FIRST).metrics
    assert metrics["attacked_loss"] != metrics["clean_loss"]


def test_each_arm_of_the_rivals_job_trains_as_the_job_of_its_name():
    trials = {trial.name: trial for trial in representative_trials(load_job("rivals"))}
    assert trials.keys() == {"baseline", "reap", *RIVALS}
    for name, trial in trials.items():
        own = load_job("source" if name == "reap" else name)
        assert training_recipe(trial) == training_recipe(own)


def test_rivals_are_compared_on_paired_episodes(make_job, run_here):
    arms = {name: rival(name) for name in RIVALS}
    run = run_here(make_job({"kind": "sweep", "sweep.arms": arms}))
    rows = [trial.results.results[0] for trial in run.trials()]
    assert len({row.weights_fingerprint for row in rows}) == 4
    assert len({row.episodes_key for row in rows}) == 1
