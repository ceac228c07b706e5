"""The figures of Tables 1 to 4 of "Random Registers for Cross-Domain Few-Shot Learning"."""

import re
from typing import NamedTuple

from reap_ray.config.benchmark import published_name
from reap_ray.config.settings import Setting
from reap_ray.report.arms import Arm

TARGETS = ("ChestX", "ISIC", "EuroSAT", "CropDiseases")


class Published(NamedTuple):
    backbone: str
    shots: int
    setting: str
    method: str
    table: int
    accuracies: tuple[float, float, float, float]


FIGURES = [
    Published("dino-s", 1, "frozen", "REAP", 1, (23.62, 37.21, 74.69, 84.04)),
    Published("dino-s", 1, "finetune", "REAP", 1, (24.17, 38.67, 75.97, 85.33)),
    Published("dino-s", 1, "finetune-transductive", "REAP", 1, (24.49, 39.53, 79.13, 89.33)),
    Published("dino-s", 5, "frozen", "REAP", 1, (27.98, 52.80, 90.53, 95.68)),
    Published("dino-s", 5, "finetune", "REAP", 1, (28.34, 55.28, 91.79, 96.71)),
    Published("dino-s", 5, "finetune-transductive", "REAP", 1, (28.80, 56.07, 91.92, 96.74)),
    Published("dino-s", 1, "frozen", "AttnTemp", 1, (23.19, 34.92, 74.35, 84.02)),
    Published("dino-s", 1, "frozen", "CD-CLS", 1, (22.93, 34.21, 74.08, 83.51)),
    Published("dino-s", 1, "frozen", "StyleAdv", 1, (22.92, 33.05, 72.15, 81.22)),
    Published("dino-s", 5, "frozen", "AttnTemp", 1, (27.72, 53.09, 90.13, 95.53)),
    Published("dino-s", 5, "frozen", "CD-CLS", 1, (27.23, 50.46, 91.04, 95.68)),
    Published("dino-s", 5, "frozen", "StyleAdv", 1, (26.97, 47.73, 88.57, 94.85)),
    Published("dino-s", 5, "frozen", "baseline", 2, (26.21, 46.16, 89.29, 94.61)),
    Published("dino-s", 5, "frozen", "random registers", 2, (26.68, 48.92, 89.44, 95.14)),
    Published("dino-s", 5, "frozen", "random mask", 2, (24.06, 43.89, 84.42, 91.23)),
    Published("dino-s", 5, "frozen", "cluster mask", 2, (26.38, 47.33, 89.59, 94.61)),
    Published("dino-s", 1, "finetune", "no registers", 3, (23.36, 36.52, 74.50, 83.61)),
    Published("dino-s", 1, "finetune", "random registers", 3, (23.34, 35.53, 74.01, 83.13)),
    Published("clip", 5, "frozen", "CLIP", 4, (23.98, 41.29, 74.34, 93.08)),
    Published("clip", 5, "frozen", "CLIP + REAP", 4, (23.78, 44.90, 81.10, 93.93)),
    Published("ibot", 5, "frozen", "iBOT", 4, (25.32, 43.88, 88.80, 94.01)),
    Published("ibot", 5, "frozen", "iBOT + REAP", 4, (26.36, 46.71, 89.18, 94.88)),
    Published("dino-b", 5, "frozen", "DINO ViT-B", 4, (26.29, 47.98, 89.29, 95.39)),
    Published("dino-b", 5, "frozen", "DINO ViT-B + REAP", 4, (26.70, 50.88, 89.77, 96.11)),
]
_BACKBONES = {
    "dino-s": r"vit_small_patch16_224\.dino|dino-vits16|dino_deitsmall16",
    "dino-b": r"vit_base_patch16_224\.dino|dino-vitb16|dino_vitbase16",
    "clip": r"vit_base_patch16_clip\w*\.openai$|openai/clip-vit-base-patch16",
    "ibot": r"ibot",
}


def comparable_backbone(arm: Arm) -> str | None:
    """Which of the paper's backbones the arm trained, if it did so on the paper's source."""
    model = arm.model
    if model is None or model.source is None or model.image_size != 224:
        return None
    if published_name(model.source.classes, model.source.images) != "miniImageNet/base":
        return None
    start = str(model.started_from).lower()
    return next((name for name, pattern in _BACKBONES.items() if re.search(pattern, start)), None)


def published_rows(
    arms: list[Arm], targets: list[str], shots: int, setting: Setting
) -> list[tuple[str, list[float | None]]]:
    """The paper's rows over `targets`, where some arm matches its backbone, data and protocol."""
    cells = (cell for arm in arms for cell in arm.cells_at(shots, setting))
    if any(row.names for cell in cells for row in cell.rows):  # that is another task
        return []
    matching: dict[str, dict[str, int]] = {}
    for arm in arms:
        backbone = comparable_backbone(arm)
        for target in targets:
            cell = arm.cells.get((target, shots, setting))
            if backbone and cell and (cell.rows[0].ways, cell.rows[0].queries) == (5, 15):
                name = published_name(arm.data[target].classes, arm.data[target].images)
                if name in TARGETS:
                    matching.setdefault(backbone, {})[target] = TARGETS.index(name)
    rows = []
    for figure in FIGURES:
        if (figure.shots, figure.setting) == (shots, setting) and figure.backbone in matching:
            places = matching[figure.backbone]
            values = [figure.accuracies[places[t]] if t in places else None for t in targets]
            rows.append((f"Paper, Table {figure.table}: {figure.method}", values))
    return rows
