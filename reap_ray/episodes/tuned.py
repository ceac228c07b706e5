"""Episodes that each tune the featurizer first."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from reap_ray.common.draws import Draws
from reap_ray.config.settings import Setting
from reap_ray.episodes.sampling import Episodes
from reap_ray.finetune.tuner import FineTuner
from reap_ray.heads.fit import query_scores
from reap_ray.heads.registry import load_head


def predict_tuned(
    tuner: FineTuner, episodes: Episodes, settings: Iterable[Setting], names: Tensor | None = None
) -> dict[Setting, Tensor]:
    """Each setting's predicted ways, [E, queries], from one round of tuning."""
    draws = Draws.for_rows(torch.tensor(episodes.indices), tuner.job.seed)
    ways, head = episodes.classes.shape[1], load_head(tuner.job.eval)
    featurizer, evidence = tuner.tune(episodes.support, episodes.support_labels, ways, draws)
    if names is not None:
        evidence = replace(evidence, names=names[episodes.classes].to(evidence.support.values))
    query = tuner.features(featurizer, episodes.query).values
    return {
        setting: query_scores(evidence, query, head, setting.transductive).argmax(dim=-1).cpu()
        for setting in settings
    }
