"""The peak memory of `reap suggest` on 25,000 images, and on four times as many.

The images and the backbone are tiny, but the features are as wide as the default weights give.
"""

import contextlib
import io
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timm.models.vision_transformer import VisionTransformer

from benchmarks.fixtures import write_photos
from benchmarks.timing import Options, Result, peak_gb
from reap_ray.backbones.weights.plain_vit_shapes import build_backbone
from reap_ray.cli.labelling import suggest

_SIDE, _COUNT = 16, 300


def _suggest(scratch: Path) -> float:
    os.environ["REAP_CACHE"] = str(scratch / "cache")
    keys = [f"backbone.image_size={_SIDE}", "eval.cache_gb=0"]
    with contextlib.redirect_stdout(io.StringIO()):
        suggest(str(scratch / "pool"), _COUNT, keys, str(scratch / "vit.safetensors"))
    return peak_gb("cpu")


def run(options: Options) -> list[Result]:
    state, results = VisionTransformer(_SIDE, 8, depth=4, num_classes=0).state_dict(), []
    for count in (25_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_photos(Path(scratch, "pool"), 1, count, size=(_SIDE, _SIDE))
            Path(scratch, "vit.safetensors").write_bytes(build_backbone(state, {}, "").to_bytes())
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peak = pool.submit(_suggest, Path(scratch)).result()
        results.append({"case": f"{count} images", "peak_gb": peak})
    return results
