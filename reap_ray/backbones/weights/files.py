"""Tensors out of a file, a model folder or the hub. Pickled code is never run."""

import argparse
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    is_offline_mode,
    try_to_load_from_cache,
)

from reap_ray.backbones.tensor_files import unpack_tensors
from reap_ray.common.errors import InputError
from reap_ray.common.hub import explain_hub_errors, http_status
from reap_ray.common.location import Location, is_uri
from reap_ray.common.progress import log

_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors", ".tar", ".ckpt")
_INDEX = ".index.json"
OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_ON_THE_HUB = (
    "model.safetensors",
    "pytorch_model.bin",
    f"model.safetensors{_INDEX}",
    f"pytorch_model.bin{_INDEX}",
    *OPEN_CLIP_WEIGHTS,
)
# Plain data that training scripts save beside their tensors.
_HARMLESS_CLASSES: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float64", "float32", "int64")),
    *(
        (np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
]


def weights_in(folder: Location) -> Location:
    """The file that holds a folder's weights, or lists their shards."""
    for name in ("averaged.safetensors", "weights.safetensors", *_ON_THE_HUB):
        if (folder / name).exists():
            return folder / name
    raise InputError(
        f"{folder} holds no weights. Give a file, a model folder, or the folder of a source "
        "job (or of a sweep's trial) that has finished training."
    )


def is_sharded(file: Location) -> bool:
    return file.name.endswith(_INDEX)


def read_checkpoint(file: Location) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Its tensors, perhaps nested, and our header if it has one."""
    if is_sharded(file):
        shards = [file.parent / name for name in _shard_names(file)]
        if missing := next((shard for shard in shards if not shard.exists()), None):
            raise InputError(f"{missing} is missing, though {file.name} lists it. Copy it too.")
        return {key: t for shard in shards for key, t in read_checkpoint(shard)[0].items()}, {}
    data = file.read_bytes()
    if file.name.endswith(".safetensors"):
        return unpack_tensors(data, file)
    try:
        with torch.serialization.safe_globals(_HARMLESS_CLASSES):
            checkpoint = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # damage shows as any of half a dozen errors
        checkpoint = None
    if not isinstance(checkpoint, Mapping):
        raise InputError(
            f"{file} is damaged, or holds pickled code, which is never run. Download it again, "
            "or save just its state_dict where you trust it."
        )
    return checkpoint, {}


def _shard_names(index: Location) -> list[str]:
    match index.read_json():
        case {"weight_map": dict(homes)} if all(map(_is_shard_name, homes.values())):
            return sorted(set(homes.values()))
    raise InputError(f"{index} must map each tensor to a file beside it. Download it again.")


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[\w.-]+\.(safetensors|bin)", name))


def getting_weights(name: str) -> AbstractContextManager[None]:
    return explain_hub_errors(
        f"the weights '{name}'",
        "You can also download them elsewhere, and set backbone.weights to the file or folder.",
    )


def looks_like_a_path(name: str) -> bool:
    return is_uri(name) or name.startswith(("/", ".", "~")) or name.endswith(_FILE_SUFFIXES)


def is_hub_id(name: str) -> bool:
    return "/" in name and not looks_like_a_path(name)


def _repository_and_revision(name: str) -> tuple[str, str | None]:
    repository, _, revision = re.sub(r"^hf[-_]hub:", "", name).partition("@")
    return repository, revision or None


def download(name: str) -> Location:
    """`owner/model[@revision]` as a folder in the hub's cache. Mirrors may not list files."""
    repository, revision = _repository_and_revision(name)
    with getting_weights(name):
        weights = _fetch_first(repository, _ON_THE_HUB, revision)
        if weights is None:
            raise InputError(
                f"The weights '{name}' were not found: the hub has no {', '.join(_ON_THE_HUB)} "
                "under that name. Check it, or download the file and set backbone.weights to it."
            )
        commit = weights.parent.name
        for shard in _shard_names(weights) if is_sharded(weights) else []:
            _announced_download(repository, shard, commit)
        is_open_clip = weights.name in OPEN_CLIP_WEIGHTS
        config = None if is_open_clip else _fetch_optional(repository, "config.json", commit)
        stated = config.read_json() if config else {}
        if "model_type" in stated:
            _fetch_optional(repository, "preprocessor_config.json", commit)
        elif is_open_clip or "clip" in stated.get("architecture", ""):
            _fetch_optional(repository, OPEN_CLIP_CONFIG, commit)
    return weights.parent


def download_beside(name: str, folder: Location, files: Sequence[str]) -> None:
    """Into the `folder` of `download`: the first of `files` that the hub has, if any."""
    repository, _ = _repository_and_revision(name)
    with explain_hub_errors(f"the text tower of '{name}'", "You can also set eval.names=off."):
        any(_fetch_optional(repository, file, folder.name) for file in files)


def _fetch_first(repository: str, files: tuple[str, ...], revision: str | None) -> Location | None:
    """None if the hub has none of them."""

    def is_new(file: str) -> bool:
        return not isinstance(try_to_load_from_cache(repository, file, revision=revision), str)

    for file in sorted(files, key=is_new):  # without a network, each new one is a long wait
        try:
            return Location.of(_announced_download(repository, file, revision))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError as error:
            if http_status(error) == 404:  # from a mirror, which does not say what is missing
                continue
            raise
    return None


def _announced_download(repository: str, file: str, revision: str | None) -> str:
    is_new = try_to_load_from_cache(repository, file, revision=revision) is None
    if is_new and file.endswith((".safetensors", ".bin")):
        with suppress(Exception):  # the download meets the same failure, and explains it
            size = get_hf_file_metadata(hf_hub_url(repository, file, revision=revision)).size
            log.info(
                f"Downloading {repository} ({size / 1e6 if size else 0:,.0f} MB) from Hugging Face "
                f"into {constants.HF_HUB_CACHE}, once"
            )
    return str(hf_hub_download(repository, file, revision=revision))


def _fetch_optional(repository: str, file: str, commit: str) -> Location | None:
    """A failure to ask is no proof of absence, and a model without its config is misread."""
    if (cached := try_to_load_from_cache(repository, file, revision=commit)) or is_offline_mode():
        return Location.of(cached) if isinstance(cached, str) else None
    return _fetch_first(repository, (file,), commit)
