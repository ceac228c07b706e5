"""A whole 5-way, 5-shot episode with its 75 queries, from JPEG files, on ViT-S/16 at 224 px.

On a CPU, 50 steps take minutes. So only the first few run, and each of the rest is counted at the
median time of the later half of those.
"""

import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_post_hook
from torchvision import transforms

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Case, Options, Result, compare, own_process, with_ratio_to_float32
from reap_ray import open_images
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.arithmetic import autocast
from reap_ray.config.loading import load_job, with_values
from reap_ray.config.settings import Setting
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.episodes.tuned import predict_tuned
from reap_ray.finetune.tuner import FineTuner

_WAYS, _SHOTS, _QUERIES, _STEPS = 5, 5, 15, 50
_LAST_FOUR = {"blocks": 4, "registers": 0, "views": 2}


class _Episode(NamedTuple):
    build: Callable[[Path, torch.device, int], Case]
    steps_on_cpu: int


def _baseline(precision: str, folder: Path, device: torch.device, steps: int) -> Case:
    """The paper's fine-tuning on stock timm and torchvision."""
    start: Any = timm.create_model("vit_small_patch16_224", num_classes=_WAYS).to(device)
    files = [sorted(each.iterdir()) for each in sorted(folder.iterdir())]
    labels = torch.arange(_WAYS, device=device).repeat_interleave(_SHOTS)
    jitter = [transforms.ColorJitter(0.4, 0.4, 0.4), transforms.RandomHorizontalFlip()]
    random = [transforms.RandomResizedCrop(224, (0.5, 1)), *jitter, transforms.ToTensor()]
    fixed = [transforms.Resize((257, 257)), transforms.CenterCrop(224), transforms.ToTensor()]

    def episode() -> Tensor:
        vit, registers = copy.deepcopy(start), nn.Parameter(torch.randn(1, 16, 384, device=device))

        def logits(images: list[Image.Image], changes: list[Any]) -> Tensor:
            pixels = torch.stack([transforms.Compose(changes)(each) for each in images]).to(device)
            with autocast(device, precision):
                tokens = vit._pos_embed(vit.patch_embed(pixels))
                tokens = vit.blocks(torch.cat([tokens, registers.expand(len(pixels), -1, -1)], 1))
                return vit.head(vit.norm(tokens)[:, 0])

        support = [Image.open(file).convert("RGB") for own in files for file in own[:_SHOTS]]
        optimizer = torch.optim.Adam([registers, *vit.parameters()], 1e-6)
        for _ in range(steps):
            F.cross_entropy(logits(support, random), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            queries = ([Image.open(file).convert("RGB") for file in own[_SHOTS:]] for own in files)
            return torch.cat([logits(batch, fixed) for batch in queries]).argmax(dim=1).cpu()

    return episode


def _ours(keys: dict[str, Any], folder: Path, device: torch.device, steps: int) -> Case:
    if device.type == "cpu":
        keep_freed_memory()  # as an actor does
    job = with_values(load_job("evaluate"), {"finetune": keys | {"steps": steps}})
    encoder, images = Encoder(vit_small()).to(device), open_images(folder)
    spec = EpisodeSpec(seed=0, ways=_WAYS, shots=_SHOTS, queries=_QUERIES)
    episodes = sample_episodes(images, spec, range(1))
    # A new tuner each time, so that no round finds the last one's caches.
    return lambda: predict_tuned(FineTuner(encoder, images, job), episodes, [Setting.FINETUNE])


EPISODES = {
    "Baseline, bfloat16": _Episode(partial(_baseline, "bfloat16"), 2),
    "Baseline, float32": _Episode(partial(_baseline, "float32"), 3),
    "The whole backbone, the default": _Episode(partial(_ours, {}), 3),
    "The last four blocks": _Episode(partial(_ours, _LAST_FOUR), 6),
    "LoRA on the last four blocks": _Episode(partial(_ours, _LAST_FOUR | {"trains": "lora"}), 6),
}


def measure(name: str, folder: Path, options: Options) -> Result:
    episode, on_cpu = EPISODES[name], options.device == "cpu"
    steps = episode.steps_on_cpu if on_cpu else _STEPS
    case = episode.build(folder, torch.device(options.device), steps)
    ends: list[float] = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter())):
        rounds = Options("cpu", 1) if on_cpu else options
        (timed,) = compare({name: case}, rounds, warm_up=not on_cpu)
    step = median(np.diff(ends)[-(steps // 2) :].tolist())
    return {
        "case": name,
        "steps_run": steps,
        "seconds": timed["seconds"] + (_STEPS - steps) * step,
        "peak_gb": timed["peak_gb"],
    }


def run(options: Options) -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = write_photos(Path(name), _WAYS, _SHOTS + _QUERIES)
        for case in EPISODES:
            if case == "Baseline, bfloat16" and "bfloat16" not in options.precisions:
                continue
            with own_process() as process:
                results.append(process.submit(measure, case, folder, options).result())
    results = [each | {"speed_up": results[0]["seconds"] / each["seconds"]} for each in results]
    return with_ratio_to_float32(results)
