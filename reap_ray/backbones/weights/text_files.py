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
)
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.common.scratch import scratch_folder

Library = Literal["transformers", "open_clip"]
_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER = (_TOKENIZER_CONFIG, "tokenizer.json", "special_tokens_map.json")
_VOCABULARIES = ("spiece.model", "tokenizer.model", "vocab.json", "merges.txt")


def library_of(folder: Location, on_the_hub: bool) -> Library | None:
    """That which runs its text tower. What the hub still has to send is taken to be there."""

    def has(*names: str) -> bool:
        return on_the_hub or any((folder / name).exists() for name in names)

    config = (folder / "config.json").read_json() if (folder / "config.json").exists() else {}
    if config.get("model_type") in ("clip", "siglip"):
        return "transformers" if has(_TOKENIZER_CONFIG, "tokenizer.json") else None
    if not (folder / OPEN_CLIP_CONFIG).exists() or not has(*OPEN_CLIP_WEIGHTS):
        return None
    match (folder / OPEN_CLIP_CONFIG).read_json():
        case {"model_cfg": {"text_cfg": dict(text), "vision_cfg": dict(vision)}}:
            # Names are compared with the feature, so only a linear map may follow that.
            is_linear = vision.get("timm_proj") != "mlp" and not vision.get("timm_proj_bias")
            has_tokenizer = not text.get("hf_tokenizer_name") or has(_TOKENIZER_CONFIG)
            return "open_clip" if is_linear and has_tokenizer else None
    return None


@contextmanager
def tower_files(name: str) -> Iterator[tuple[Library, Path]]:
    """`name` is an `Origin.text_tower`. The folder is on this machine."""
    on_the_hub = is_hub_id(name)
    folder = download(name) if on_the_hub else Location.of(name)
    if not (library := library_of(folder, on_the_hub)):
        raise InputError(
            f"{name} no longer holds the text tower that reads the class names. Restore it, or set "
            "eval.names=off."
        )
    if on_the_hub:
        download_beside(name, folder, *([file] for file in (*_TOKENIZER, *_VOCABULARIES)))
        download_beside(name, folder, *[OPEN_CLIP_WEIGHTS] * (library == "open_clip"))
    if folder.is_local:
        yield library, Path(folder.path)
        return
    with scratch_folder() as scratch:
        for file in folder.children():
            if not file.is_folder():
                (scratch / file.name).write_bytes(file.read_bytes())
        yield library, scratch
