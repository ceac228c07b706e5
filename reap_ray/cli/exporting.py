"""`reap export`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import WEIGHTS_HELP, Overrides, default_job, read_backbone
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.text import byte_size

if TYPE_CHECKING:
    from reap_ray.config.schema import Job


def export(
    source: Annotated[
        str, typer.Argument(help=f"A classifier's folder. For --out: {WEIGHTS_HELP}")
    ],
    overrides: Overrides = None,
    onnx: Annotated[
        str | None, typer.Option(metavar="FILE", help="A new file for the whole classifier.")
    ] = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Log a classifier as a model.")] = False,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder for the backbone alone.")
    ] = None,
) -> None:
    """Write a classifier as ONNX, log it to MLflow, or write a backbone for stock timm."""
    job = default_job([*(overrides or []), f"backbone.weights={source}"])
    if (onnx is not None) + mlflow + (out is not None) != 1:
        raise InputError(
            "Give --out DIR to export a backbone, or for a classifier either --onnx FILE or "
            "--mlflow."
        )
    from reap_ray.config.loading import parse_overrides
    from reap_ray.config.unused_keys import warn_of_unused_keys

    keys = [key for key, _ in parse_overrides(overrides or [])]
    warn_of_unused_keys(keys, job, "export" if out is not None else "export a classifier")
    if out is not None:
        _write_backbone(job, out)
    elif onnx is not None:
        _write_onnx(source, onnx)
    else:
        _log_model(source, job)


def _write_onnx(source: str, file: str) -> None:
    from reap_ray.classifier.classifier import Classifier
    from reap_ray.common.location import Location

    Classifier.load(source).export_onnx(file)
    size = byte_size(Location.of(file).info().size)
    log.info(f"Wrote {file} ({size}). It takes `image`, uint8 [batch, height, width, 3].")


def _log_model(source: str, job: "Job") -> None:
    from reap_ray.tracking.model_logging import log_classifier
    from reap_ray.tracking.store import Store

    uri = log_classifier(source, settings=job.model_dump(include={"storage", "tracking"}))
    tracker = f"MLFLOW_TRACKING_URI={shlex.quote(str(Store.of(job)))}"
    log.info(f"Serve it with\n  {tracker} mlflow models serve -m {uri} --env-manager local")
    print(uri)


def _write_backbone(job: "Job", out: str) -> None:
    from reap_ray.backbones.weights.export import export_for_timm
    from reap_ray.common.guard import OutputFolder
    from reap_ray.common.location import Location

    output = OutputFolder.claim(out, last="model.safetensors")
    backbone, source = read_backbone(job), job.backbone.weights
    with output.filling() as folder:
        export_for_timm(backbone, folder)
    if (Location.of(source) / "classifier.json").exists():
        log.warning(
            f"{out} holds only the backbone of {source}, and not its head or classes, so it labels "
            "nothing. For the whole classifier, use --onnx FILE or --mlflow."
        )
    log.info(f"Load it with timm.create_model('local-dir:{out}', pretrained=True)")
