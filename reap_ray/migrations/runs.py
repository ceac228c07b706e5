"""Run folders of earlier releases. Their files all say format 1, so what they lack tells."""

from collections.abc import Iterable, Mapping
from typing import Any

# Never extend this.
_FIRST_KEYS_BY_SECTION = {
    "": "kind seed episode_seed selected_on_target",
    "backbone.": "weights image_size architecture heads",
    "method.": """registers register_kind register_depth noise_std learn_noise_std replace_ratio
        anchor_ratio descriptor selection threshold fill block noise_tokens""",
    "data.": "source val bad_images",
    "train.": """epochs batch_size optimizer backbone_lr head_lr weight_decay augment select
        val_episodes precision""",
    "eval.": "targets ways shots queries episodes settings head refine_rounds",
    "finetune.": """episodes steps registers register_kind register_init register_lr head_lr
        backbone_lr views episodes_per_batch precision""",
    "sweep.": """grid arms space search samples seeds asha grace_epochs reduction_factor
        select_on_target""",
    "analyze.": "models images attention_images bootstrap noise_levels draws",
}
ALWAYS_IN_A_RECIPE = {
    prefix + name for prefix, names in _FIRST_KEYS_BY_SECTION.items() for name in names.split()
}
"""The first release's keys. It hashed them even at their defaults, and stored names rest on it."""


def upgraded_description(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json. Before `auto` was settled for a run, it meant bfloat16 only to train on a GPU.

    Such a run has no `auto_precision`, or one that was rebuilt from weights that say `auto`.
    """
    settled = stored.get("auto_precision")
    if settled is None or (isinstance(settled, dict) and settled.get("training") == "auto"):
        return stored | {"auto_precision": "gpu-training"}
    return stored


def upgraded_job(stored: Any) -> Any:
    """job.yaml, which spells out every key. Without `eval.names`, no names were used."""
    match stored:
        case {"eval": dict(keys)}:
            return stored | {"eval": {"names": "off"} | keys}
    return stored


def upgraded_names(
    recorded: dict[str, str],
    scored: Iterable[tuple[str, list[str]]],
    present: Mapping[str, list[str]],
) -> dict[str, str]:
    """The `names` of run.json. A run from before those shows only the classes that it `scored`.

    A data set whose `present` classes differ from these gets a key that matches none.
    """
    return recorded or {
        path: "other classes" for path, classes in scored if present.get(path, classes) != classes
    }
