"""The `reap` command. Commands import what they need when they run, so `--help` is instant."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback

import typer

from reap_ray import __version__
from reap_ray.cli import adapting, classifiers, comparing, data, exporting, jobs, labelling, storage
from reap_ray.common.errors import InputError, ReapError
from reap_ray.common.progress import log_to_stderr
from reap_ray.common.text import redact

app = typer.Typer(
    help=f"Cross-domain few-shot learning with random registers. Version {__version__}.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(jobs.run, jobs.check, jobs.submit),
    *(labelling.suggest, adapting.adapt, labelling.audit),
    *(classifiers.predict, classifiers.score, classifiers.explain, exporting.export),
    *(comparing.report, comparing.ui),
    *(storage.status, storage.clean),
):
    app.command()(command)
app.command("list")(storage.list_runs)
app.add_typer(data.app, name="data")


def main() -> None:
    # Without credentials, an S3 client would ask the cloud metadata address for some.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    log_to_stderr()
    atexit.register(gc.freeze)  # or Python spends a second collecting what torch has imported
    # As an exception, so that half-written files and temporary folders are removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (ReapError, OSError) as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:
        print(redact(traceback.format_exc()), file=sys.stderr)
        sys.exit(1)
