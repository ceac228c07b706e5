"""4,000 frozen 5-shot episodes on 27,000 cached features, sampling included."""

from collections.abc import Callable
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch

from benchmarks.reference import episode_loop
from benchmarks.timing import Options, Result, compare
from reap_ray.common.location import Location
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import EpisodeSpec, sample_episodes
from reap_ray.evaluation.frozen import predict_frozen
from reap_ray.heads.registry import load_head

_EPISODES = 4000


def _easyfsl(features: torch.Tensor, labels: np.ndarray) -> Callable[[], object]:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import SimpleShot
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    dataset = FeaturesDataset(labels.tolist(), features, [str(label) for label in range(10)])
    # It passes `data_source` to a base class that no longer takes one.
    with patch.object(torch.utils.data.Sampler, "__init__", lambda *_, **__: None):
        sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=_EPISODES)
    loader = torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    return lambda: evaluate(SimpleShot(), loader, device="cpu", use_tqdm=False)


def run(options: Options) -> list[Result]:
    labels, features = np.arange(27_000) // 2700, torch.randn(27_000, 384)
    digests = pa.array([n.to_bytes(16) for n in range(27_000)], pa.binary(16))
    table = pa.table({"class_name": labels.astype(str), "digest": digests})
    images, spec = (
        ImageSet(Location.of("."), table, ""),
        EpisodeSpec(seed=0, ways=5, shots=5, queries=15),
    )

    def batched() -> object:
        episodes = sample_episodes(images, spec, range(_EPISODES))
        return episodes.accuracies(
            predict_frozen(features, episodes, load_head(EvalConfig()), False)
        )

    cases = {"loop": lambda: episode_loop(features, labels, _EPISODES), "batched": batched}
    if find_spec("easyfsl"):
        cases["easyfsl"] = _easyfsl(features, labels)
    return compare(cases, Options("cpu", options.rounds))
