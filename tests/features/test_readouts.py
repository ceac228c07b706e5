import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.location import Location
from reap_ray.config.target_stage import EvalConfig
from reap_ray.episodes import frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.features import readouts
from reap_ray.features.cache import read_features, stores_of
from reap_ray.features.featurize import store_features
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.features.readouts import READOUTS
from reap_ray.features.views import VIEWS, squares_of, stack_views
from reap_ray.heads.registry import named_head
from tests.support import features_of, picture

LAYERS = EvalConfig(readout="layers", views="flip")


@pytest.fixture(scope="module")
def encoder(backbone):
    return Encoder(backbone).eval()


@pytest.fixture(scope="module")
def layered(encoder, target):
    return features_of(encoder, target, range(50), LAYERS)


def test_the_job_keys_name_every_readout_and_set_of_views():
    for key, known in (("readout", READOUTS), ("views", VIEWS)):
        assert set(EvalConfig.model_fields[key].annotation.__args__) == set(known)


def test_layers_hold_the_final_feature_whatever_the_batch(encoder, target):
    config = EvalConfig(readout="layers", batch_size=2)
    features = features_of(encoder, target, range(5), config)
    pieces = dict(zip([part.name for part in features.parts], features.pieces(), strict=True))
    final = features_of(encoder, target, range(5), EvalConfig()).values
    torch.testing.assert_close(pieces["block 3 summary"], F.normalize(final))
    assert len(pieces) == 3 * 4
    alone = features_of(encoder, target, [3], config)
    torch.testing.assert_close(alone.values[0], features.values[3], atol=1e-4, rtol=0)


def test_the_rooted_covariance_is_a_matrix_square_root():
    offsets = torch.randn(1, 400, 96, generator=torch.Generator().manual_seed(0))
    projected = offsets[0] @ readouts._axes(96)
    values, vectors = torch.linalg.eigh(projected.T @ projected)
    root = vectors * values.sqrt() @ vectors.T / values.norm().sqrt()
    ours = readouts._rooted_covariance(offsets)[0]
    torch.testing.assert_close(ours[0], root[0, 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(ours[1:48], 2**0.5 * root[0, 1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("views", "change"),
    [("flip", Image.Transpose.FLIP_LEFT_RIGHT), ("turns", Image.Transpose.ROTATE_90)],
)
def test_views_make_a_feature_blind_to_their_change(encoder, views, change):
    pair = [picture(1, 0, size=36), picture(1, 0, size=36).transpose(change)]

    def difference(views):
        pixels = stack_views([squares_of(image, VIEWS[views], 32) for image in pair])
        return (
            Featurizer(encoder, EvalConfig(readout="layers"))(pixels).values.diff(dim=0).abs().max()
        )

    assert difference(views) < 1e-4 < 0.01 < difference("centre")


def test_wide_views_see_the_border_that_the_crop_loses():
    image = Image.new("RGB", (200, 200))
    image.paste("white", (0, 0, 5, 200))
    crop, whole = stack_views([squares_of(image, VIEWS["wide"], 32)])
    assert crop.max() == 0 and whole[..., -1].min() > 100


@pytest.mark.parametrize("as_products", [1500, 10], ids=["small set", "large set"])
@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize("shots", [1, 3])
def test_inner_products_predict_as_the_blended_features_do(
    monkeypatch, layered, target, shots, transductive, as_products
):
    spec, head = EpisodeSpec(seed=0, ways=5, shots=shots, queries=6), named_head("ridge", {})
    episodes = sample_episodes(target, spec, range(20))
    noise = torch.randn(layered.values.shape, generator=torch.Generator().manual_seed(0))
    hard = Features(layered.values[torch.arange(50) * 7 % 50] + 0.01 * noise, layered.parts)
    monkeypatch.setattr(frozen, "_MOST_IMAGES_AS_PRODUCTS", as_products)
    fast = frozen.predict_frozen(hard, episodes, head, transductive)
    monkeypatch.setattr(frozen, "_LARGEST_EPISODE_AS_PRODUCTS", 0)
    plain = frozen.predict_frozen(hard, episodes, head, transductive)
    assert episodes.accuracies(plain).mean() < 60 and (fast == plain).float().mean() > 0.995


def test_a_set_of_identical_images_is_scored(layered, target):
    same = Features(layered.values[torch.arange(50) // 40], layered.parts)
    episodes = sample_episodes(target, EpisodeSpec(seed=0, ways=3, shots=2, queries=4), range(20))
    assert frozen.predict_frozen(same, episodes, named_head("ridge", {}), True).shape == (20, 12)


def test_the_cache_takes_a_byte_a_channel_and_gives_the_mean_of_the_views(
    tmp_path, encoder, target, layered
):
    stores = stores_of(Location.of(tmp_path), target, "weights", LAYERS, "cpu", compact=True)
    for rows in (range(30), range(30, 50)):
        store_features(target, rows, Featurizer(encoder, LAYERS), stores)
    read = read_features(stores, 50)
    assert read.parts == layered.parts
    torch.testing.assert_close(read.values.float(), layered.values, atol=3e-3, rtol=0)
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*.parquet"))
    assert stored / len(stores) < 1.1 * layered.values.numel()


@pytest.mark.usefixtures("gpu")
def test_cuda_follows_the_cpu(backbone, target, layered):
    on_gpu = features_of(Encoder(backbone).cuda(), target, range(50), LAYERS)
    torch.testing.assert_close(on_gpu.values, layered.values, atol=5e-3, rtol=0)
