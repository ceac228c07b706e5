"""Tiny models and images that the tests make for themselves."""

import io
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer

from reap_ray.backbones.weights.plain_vit_shapes import build_backbone
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.heads.fit import Evidence, query_scores

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_samples = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="no sample data")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
REAP = [sys.executable, "-m", "reap_ray"]
PATIENCE = 600  # seconds after which a process counts as hung
GAINS = {"train.backbone_lr": 1e-4, "eval.episodes": 600}  # a training that clearly beats its start


def tiny_vit(seed=0, **options):
    """16 patches, with weights large enough for every token to matter."""
    torch.manual_seed(seed)
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
    vit = VisionTransformer(**(shape | options), num_classes=0)
    with torch.no_grad():
        for parameter in vit.parameters():
            parameter += 0.08 * torch.randn_like(parameter)
    return vit.eval()


def backbone_of(vit):
    known = {"heads": vit.blocks[0].attn.num_heads}
    backbone = build_backbone(vit.state_dict(), known, "tiny")
    return replace(backbone, origin=backbone.origin.updated(keeps_image_size=True))


def picture(label, number, noise=60, size=40):
    """A class is a colour and a stripe direction, under noise."""
    colour = np.random.default_rng(label).uniform(90, 165, 3)
    stripes = 25 * np.sin(np.add.outer(np.arange(size) * (label % 3), np.arange(size)) / 3)
    rng = np.random.default_rng([label, number])
    pixels = colour + rng.normal(0, noise / 4, 3) + rng.normal(0, noise / 3, (size, size, 3))
    return Image.fromarray((pixels + stripes[..., None]).clip(0, 255).astype(np.uint8))


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content = encoded(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_classes(folder, labels, per_class):
    for label in labels:
        for number in range(per_class):
            write(folder / f"class{label:02d}" / f"{label}-{number}.png", picture(label, number))
    return folder


def task_of(page):
    """What a labelling page hands to its script."""
    return json.loads(re.search(r'application/json">(.*)</script>', Path(page).read_text())[1])


def tiny_settings(world):
    return {
        "backbone.weights": str(world / "tiny.safetensors"),
        "backbone.image_size": 32,
        "method.registers": 4,
        "data": {"root": str(world), "source": "source", "val": "val"},
        "train": {"epochs": 1, "batch_size": 16, "backbone_lr": 1e-3, "val_episodes": 20},
        "eval": {"targets": ["target"], "ways": 3, "shots": [2], "queries": 4, "episodes": 50},
        "finetune": {"episodes": 4, "steps": 3, "registers": 2, "backbone_lr": 1e-4},
        "scaling": {"device": "cpu"},
    }


def tiny_job(world, storage="unused", changes=None):
    job = with_values(Job(), tiny_settings(world) | {"storage": str(storage)})
    return with_values(job, changes or {})


def reap(*arguments, timeout=PATIENCE, **environment):
    command = [*REAP, *map(str, arguments)]
    env = os.environ | environment
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env)


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def features_of(encoder, images, rows, config):
    return featurize(
        replace(images, table=images.table.take(list(rows))), Featurizer(encoder, config)
    )


def scores_of(head, task):
    support = Features.whole(task.support)
    evidence = Evidence(support=support, labels=task.support_labels, ways=task.ways)
    return query_scores(evidence, task.query, head, task.transductive)
