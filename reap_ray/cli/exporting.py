"""`reap export`."""

from pathlib import Path
from typing import Annotated

import typer

from reap_ray.cli.arguments import WEIGHTS_HELP, Overrides, default_job, read_backbone
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log


def export(
    source: Annotated[str, typer.Argument(help=f"{WEIGHTS_HELP} Or a classifier's folder.")],
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="A new folder that timm will load.")] = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Log a classifier as a model.")] = False,
) -> None:
    """Write a backbone for stock timm, or log a classifier to MLflow."""
    job = default_job([*(overrides or []), f"backbone.weights={source}"])
    if mlflow == (out is not None):
        raise InputError("Give --out DIR to export a backbone, or --mlflow to log a classifier.")
    from reap_ray.config.loading import parse_overrides
    from reap_ray.config.unused_keys import warn_of_unused_keys

    warn_of_unused_keys([key for key, _ in parse_overrides(overrides or [])], job, "export")
    if out is None:
        from reap_ray.tracking.pyfunc import log_classifier
        from reap_ray.tracking.store import Store

        print(log_classifier(Path(source).expanduser().resolve(), Store.of(job)))
        return
    from reap_ray.backbones.export import export_for_timm
    from reap_ray.common.location import Location, require_unused

    require_unused(Location.of(out))
    backbone = read_backbone(job)
    with Location.of(out).built_whole() as folder:
        export_for_timm(backbone, folder)
    log.info(f"Load it with timm.create_model('local-dir:{out}', pretrained=True)")
