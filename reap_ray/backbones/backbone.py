"""A network's architecture and tensors, in timm's naming, and the one file that stores them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from reap_ray.backbones.architecture import FIRST_FAMILY, Architecture
from reap_ray.backbones.families import families
from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location
from reap_ray.runs.origin import Origin

FORMAT = 2
"""It adds families. A plain ViT is still written as format 1, which the first release opens."""
LEARNED_REGISTERS = "learned_registers"
"""The one tensor that timm lacks: [1, count, width], or [depth, count, width] if deep."""


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    tensors: dict[str, Tensor]
    origin: Origin

    @cached_property
    def fingerprint(self) -> str:
        hasher = hashlib.sha256(json.dumps(self.architecture.stored(), sort_keys=True).encode())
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
        header = {
            "format": 1 if self.architecture.family == FIRST_FAMILY else FORMAT,
            "architecture": self.architecture.stored(),
            **self.origin.stored(),
        }
        return pack_tensors(self.tensors, header)

    @classmethod
    def read(cls, file: Location) -> "Backbone":
        tensors, header = unpack_tensors(file.read_bytes(), file)
        if "architecture" not in header:
            raise InputError(f"{file} was not written by reap_ray as a backbone.")
        return cls.from_header(tensors, header, file)

    @classmethod
    def from_header(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], file: Location
    ) -> "Backbone":
        check_format(header.pop("format"), FORMAT, file)
        stored = header.pop("architecture")
        by_name = {each.family: each for each in families()}
        try:
            architecture = by_name[stored.pop("family", FIRST_FAMILY)](**stored)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{file} has an architecture that this release does not know ({error}). "
                "Upgrade reap_ray."
            ) from None
        return cls(architecture, tensors, Origin(**header))
