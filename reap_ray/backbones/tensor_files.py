"""Tensors and a JSON header as one safetensors file, with a checksum of both."""

import hashlib
import json
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from reap_ray.common.errors import DamagedFileError
from reap_ray.common.location import Location

_FIX = "Copy or download it again. If a job wrote it, run that job again."


def _checksum(tensors: dict[str, Tensor], header: str) -> str:
    hasher = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            hasher.update(tensor.flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def pack_tensors(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(header)
    return safetensors.torch.save(on_cpu, {"reap": text, "reap_sha256": _checksum(on_cpu, text)})


def unpack_tensors(data: bytes, file: Location) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A file without a checksum, as other programs write them, is taken as it is."""
    try:
        tensors = safetensors.torch.load(data)
        # safetensors reads metadata from paths only, and this file may lie on an object store.
        listing = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = listing.get("__metadata__") or {}
        header = json.loads(text := metadata.get("reap", "{}"))
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(file, str(error), _FIX) from None
    if "reap_sha256" in metadata and metadata["reap_sha256"] != _checksum(tensors, text):
        raise DamagedFileError(file, "its checksum differs", _FIX)
    return tensors, header
