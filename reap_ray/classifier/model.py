"""The tensors of a classifier: from pixels to logits, and to and from its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.classifier.boundary import Boundary
from reap_ray.classifier.details import Details
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.features.featurizer import read_views
from reap_ray.features.readouts import READOUTS
from reap_ray.features.views import VIEWS
from reap_ray.heads.blend import Blend
from reap_ray.heads.interface import FittedHead
from reap_ray.heads.registry import HEADS, named_head
from reap_ray.runs.origin import Origin


@dataclass(frozen=True, kw_only=True)
class Model:
    encoder: Encoder
    """In float32, whatever the precision."""
    registers: Tensor
    """[1, count, width]; the count is 0 unless fine-tuning learned some."""
    readout: str
    views: str
    precision: str = "float32"
    blend: Blend | None
    head: FittedHead
    temperature: float = 1.0
    """Divides the head's logits."""
    boundary: Boundary | None = None

    @cached_property
    def _rounded(self) -> Encoder:
        return at_precision(self.encoder, self.precision)

    @torch.no_grad()
    def features(self, pixels: Sequence[Tensor]) -> Tensor:
        """From each view's batch to [images, width]."""
        count = pixels[0].shape[0]  # `len` would fix the batch size of an ONNX export
        registers = self.registers.expand(count, -1, -1) if self.registers.numel() else None
        return read_views(self._rounded, pixels, self.readout, registers).values

    def embeddings(self, features: Tensor) -> Tensor:
        """[images, width], as the head sees them."""
        return self.blend(features[None])[0] if self.blend else features

    @torch.no_grad()
    def logits(self, features: Tensor) -> Tensor:
        """[images, width] to [images, classes]."""
        return self.head.logits(self.embeddings(features)[None])[0]

    def probabilities(self, features: Tensor) -> Tensor:
        """[images, width] to [images, classes]: what a classifier reports."""
        return (self.logits(features) / self.temperature).softmax(dim=-1)

    def strangeness(self, features: Tensor) -> Tensor:
        """[images]: the distance to the nearest class, in its radii."""
        assert self.boundary
        return self.boundary.distances(self.embeddings(features))

    def is_unknown(self, features: Tensor) -> Tensor:
        return self.strangeness(features) > 1

    def write(self, folder: Location, details: Details) -> None:
        origin = Origin(weights=details["weights"], keeps_image_size=True)
        (folder / "weights.safetensors").write_bytes(self.encoder.to_backbone(origin).to_bytes())
        tensors = self.head.tensors() | {"registers": self.registers}
        tensors["temperature"] = torch.tensor([self.temperature], dtype=torch.float64)
        for prefix, piece in (("blend.", self.blend), ("boundary.", self.boundary)):
            if piece:
                tensors |= {prefix + name: tensor for name, tensor in vars(piece).items()}
        (folder / "head.safetensors").write_bytes(pack_tensors(tensors, {}))

    @classmethod
    def read(cls, folder: Location, details: Details, device: str, precision: str) -> "Model":
        readout, views = details.get("readout", "cls"), details.get("views", "centre")
        for name, known in ((readout, READOUTS), (views, VIEWS), (details["head"], HEADS)):
            if name not in known:
                raise InputError(f"{folder} uses '{name}', which is unknown. Upgrade reap_ray.")
        file = folder / "head.safetensors"
        stored, _ = unpack_tensors(file.read_bytes(), file)
        temperature = float(stored.pop("temperature", 1.0))
        tensors = {name: tensor.to(device) for name, tensor in stored.items()}
        registers = tensors.pop("registers")
        blend, boundary = _take(tensors, "blend."), _take(tensors, "boundary.")
        return cls(
            encoder=Encoder(Backbone.read(folder / "weights.safetensors")).to(device).eval(),
            registers=registers,
            readout=readout,
            views=views,
            precision=precision,
            blend=Blend(**blend) if blend else None,
            head=named_head(details["head"], details.get("head_args", {})).restore(tensors),
            temperature=temperature,
            boundary=Boundary(**boundary) if boundary else None,
        )


def _take(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}
