"""A run's weights in the form that the tracker keeps. It needs torch, and a mirror does not."""

from pathlib import Path

from reap_ray.backbones.weights.export import can_export, export_for_timm
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.scratch import scratch_folder
from reap_ray.tracking.courier import Courier
from reap_ray.tracking.mirror import Mirror


def close_with_backbone(mirror: Mirror | Courier) -> None:
    if (weights := mirror.close()) is None:
        return
    try:
        with scratch_folder() as folder:
            _export(weights, folder)
            mirror.close(folder)
    except Exception as error:  # the job itself has ended, and its results stand
        log.warning(
            f"The tracker lacks the results, since {weights} could not be copied for it "
            f"({first_line(error)}). Mend that and run the same command, which delivers them."
        )


def _export(weights: Location, folder: Path) -> None:
    backbone = read_backbone(weights)
    if can_export(backbone):
        export_for_timm(backbone, Location.of(folder))
    else:
        (folder / weights.name).write_bytes(weights.read_bytes())
