"""A teacher that knows its classes, a student too weak to, and unlabelled images for it."""

from reap_ray import adapt
from reap_ray.config.loading import load_job, with_values
from tests.support import backbone_of, picture, tiny_vit, write

CLASSES = range(4)


def write_numbered(folder, numbers, labels=CLASSES, flat=False):
    for label in labels:
        for number in numbers:
            place = folder if flat else folder / f"class{label}"
            write(place / f"{label}-{number}.png", picture(label, number, noise=40))
    return folder


def write_school(folder, world):
    adapt(write_numbered(folder / "few", range(5)), world / "tiny.safetensors").save(
        folder / "teacher"
    )
    write_numbered(folder / "photos", range(10, 40), flat=True)
    write_numbered(folder / "val", range(50, 60))
    write(folder / "small.safetensors", backbone_of(tiny_vit(1, embed_dim=16, depth=1)).to_bytes())
    return folder


def distil_job(school, storage, changes=None):
    own = {
        "storage": str(storage),
        "distil": {"teacher": str(school / "teacher"), "images": "photos"},
        "data": {"root": str(school), "val": "val"},
        "backbone": {"weights": str(school / "small.safetensors"), "image_size": 32},
        "train": {"epochs": 6, "batch_size": 12, "backbone_lr": 3e-3, "head_lr": 1e-2},
        "eval": {"readout": "cls"},
        "scaling.device": "cpu",
    }
    return with_values(load_job("distil"), [*own.items(), *(changes or {}).items()])
