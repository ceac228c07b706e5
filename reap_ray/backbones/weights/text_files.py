"""Which weights have a text tower, and getting the files that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from reap_ray.backbones.weights.files import (
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_WEIGHTS,
    download,
    download_beside,
    is_hub_id,
    weights_in,
)
from reap_ray.common.errors import InputError
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.scratch import scratch_folder

Library = Literal["transformers", "open_clip"]
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")
_TOKENIZER = (*_VOCABULARIES, "merges.txt", "special_tokens_map.json", "tokenizer_config.json")


def is_open_clip(folder: Location) -> bool:
    """Whether those are the weights that the folder gives. It may hold other layouts too."""
    return (folder / OPEN_CLIP_CONFIG).exists() and weights_in(folder).name in OPEN_CLIP_WEIGHTS


def library_of(folder: Location, on_the_hub: bool) -> Library | None:
    """That which runs its text tower. What the hub still has to send is taken to be there."""

    def has(*names: str) -> bool:
        return on_the_hub or any((folder / name).exists() for name in names)

    config = (folder / "config.json").read_json() if (folder / "config.json").exists() else {}
    if config.get("model_type") in ("clip", "siglip") and not is_open_clip(folder):
        return "transformers" if has(*_VOCABULARIES) else None
    if not (folder / OPEN_CLIP_CONFIG).exists() or not has(*OPEN_CLIP_WEIGHTS):
        return None
    match (folder / OPEN_CLIP_CONFIG).read_json():
        case {"model_cfg": {"text_cfg": dict(text), "vision_cfg": dict(vision)}}:
            # Names are compared with the feature, so only a linear map may follow that.
            is_linear = vision.get("timm_proj") != "mlp" and not vision.get("timm_proj_bias")
            has_tokenizer = not text.get("hf_tokenizer_name") or has(*_VOCABULARIES)
            return "open_clip" if is_linear and has_tokenizer else None
    return None


def tower_stamp(name: str) -> str:
    """Changes when the tower does. `name` is an `Origin.text_tower`."""
    if is_hub_id(name):
        return download(name).name  # the commit
    files = ((file.name, file.info()) for file in Location.of(name).children())
    return content_key(name, [(file, info.size, info.mtime_ns) for file, info in files])


def _downloaded(name: str) -> Location:
    folder = download(name)
    # The last file vouches for the others, of which a mirror cannot say that they do not exist.
    if not library_of(folder, on_the_hub=False) or not (folder / _TOKENIZER[-1]).exists():
        if library_of(folder, on_the_hub=True) == "open_clip":
            download_beside(name, folder, OPEN_CLIP_WEIGHTS)
        for file in _TOKENIZER:
            download_beside(name, folder, [file])
    return folder


@contextmanager
def tower_files(name: str) -> Iterator[tuple[Library, Path]]:
    """The folder is on this machine."""
    folder = _downloaded(name) if is_hub_id(name) else Location.of(name)
    if not (library := library_of(folder, on_the_hub=False)):
        fix = "Download it without HF_HUB_OFFLINE" if is_hub_id(name) else "Restore it"
        raise InputError(
            f"The text tower of {name}, or its tokenizer, is missing, so class names cannot be "
            f"read. {fix}, or set eval.names=off."
        )
    if folder.is_local:
        yield library, Path(folder.path)
        return
    with scratch_folder() as scratch:
        for file in folder.children():
            if not file.is_folder():
                (scratch / file.name).write_bytes(file.read_bytes())
        yield library, scratch
