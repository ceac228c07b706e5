"""Cross-domain few-shot learning with random registers.

The names in `__all__` are the public Python surface; every other module may change. They load
on first use, so that `reap --help` does not wait for torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Classifier": "classifier.classifier",
    "FewShotClassifier": "classifier.estimator",
    "FittedHead": "heads.interface",
    "Head": "heads.interface",
    "InputError": "common.errors",
    "Method": "methods.base",
    "Patches": "methods.reap.patches",
    "StepOutput": "methods.base",
    "Task": "heads.function",
    "adapt": "classifier.building.adaptation",
    "cls_attention": "analysis.attention",
    "domain_cka": "analysis.cka",
    "embed": "classifier.embedding",
    "evaluate": "jobs.notebook",
    "label_images": "runtime.from_python",
    "load_encoder": "backbones.weights.sources",
    "log_classifier": "tracking.model_logging",
    "measure_perturbation": "analysis.noise_effect",
    "open_images": "data.opening",
    "selection_sheet": "analysis.selection_sheet",
    "sharpness": "analysis.sharpness",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
