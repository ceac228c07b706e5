"""A network's architecture and tensors, in timm's naming, and the one file that stores them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from reap_ray.backbones.architecture import Architecture
from reap_ray.backbones.tensor_files import pack_tensors
from reap_ray.migrations.backbones import as_fingerprinted
from reap_ray.runs.origin import Origin

FORMAT = 2
LEARNED_REGISTERS = "learned_registers"
"""The one tensor that timm lacks: [1, count, width], or [depth, count, width] if deep."""


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    tensors: dict[str, Tensor]
    origin: Origin

    @cached_property
    def fingerprint(self) -> str:
        described = json.dumps(as_fingerprinted(self.architecture.stored()), sort_keys=True)
        hasher = hashlib.sha256(described.encode())
        for name in sorted(self.tensors):
            hasher.update(name.encode())
            hasher.update(self.tensors[name].contiguous().numpy().data)
        return hasher.hexdigest()[:32]

    def resized(self, image_size: int) -> "Backbone":
        if image_size == self.architecture.image_size:
            return self
        own = {name: each for name, each in self.tensors.items() if name != LEARNED_REGISTERS}
        architecture, resized = self.architecture.resized(own, image_size)
        return Backbone(architecture, self.tensors | resized, self.origin)

    def to_bytes(self) -> bytes:
        header = {"format": FORMAT, "architecture": self.architecture.stored()}
        return pack_tensors(self.tensors, header | self.origin.stored())
