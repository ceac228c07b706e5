"""The tensors of a classifier: from pixels to probabilities, and to and from its folder."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.classifier.boundary import Boundary
from reap_ray.classifier.details import Details
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.config.target_stage import EvalConfig
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.readouts import READOUTS
from reap_ray.features.views import VIEWS
from reap_ray.heads.fit import Fitted
from reap_ray.heads.registry import HEADS, named_head
from reap_ray.migrations.classifiers import upgraded_head
from reap_ray.runs.origin import Origin

BATCH_SIZE = 32
"""The same on every machine, so that workers agree to the bit."""


@dataclass(frozen=True)
class Model:
    """Its methods take the featurizer's values, [images, width]."""

    featurizer: Featurizer
    fitted: Fitted
    boundary: Boundary | None = None
    temperature: float = 1.0
    """Divides the logits."""

    def embeddings(self, features: Tensor) -> Tensor:
        return self.fitted.embeddings(features[None])[0]

    @torch.no_grad()
    def logits(self, features: Tensor) -> Tensor:
        return self.fitted.logits(features[None])[0]

    def probabilities(self, features: Tensor) -> Tensor:
        return (self.logits(features) / self.temperature).softmax(dim=-1)

    def strangeness(self, features: Tensor) -> Tensor:
        """[images]: the distance to the nearest class, in its radii."""
        assert self.boundary
        return self.boundary.distances(self.embeddings(features))

    def is_unknown(self, features: Tensor) -> Tensor:
        return self.strangeness(features) > 1

    def write(self, folder: Location, details: Details) -> None:
        origin = Origin(weights=details["weights"], keeps_image_size=True)
        backbone = self.featurizer.encoder.to_backbone(origin)
        (folder / "weights.safetensors").write_bytes(backbone.to_bytes())
        tensors = self.fitted.tensors() | {"registers": self.featurizer.registers}
        tensors["temperature"] = torch.tensor([self.temperature], dtype=torch.float64)
        if self.boundary:
            tensors |= {f"boundary.{name}": each for name, each in vars(self.boundary).items()}
        (folder / "head.safetensors").write_bytes(pack_tensors(tensors, {}))

    @classmethod
    def read(cls, folder: Location, details: Details, device: str, precision: str) -> "Model":
        readout, views = details["readout"], details["views"]
        for name, known in ((readout, READOUTS), (views, VIEWS), (details["head"], HEADS)):
            if name not in known:
                raise InputError(
                    f"{folder} uses '{name}', which is unknown. Upgrade reap_ray from your clone."
                )
        file = folder / "head.safetensors"
        stored = upgraded_head(unpack_tensors(file.read_bytes(), file)[0])
        temperature = float(stored.pop("temperature"))
        tensors = {name: tensor.to(device) for name, tensor in stored.items()}
        boundary = None
        if "boundary.means" in tensors:
            boundary = Boundary(tensors.pop("boundary.means"), tensors.pop("boundary.radii"))
        encoder = Encoder(read_backbone(folder / "weights.safetensors")).to(device).eval()
        config = EvalConfig.model_validate(
            {"readout": readout, "views": views, "precision": precision}
        )
        featurizer = Featurizer(encoder, config, tensors.pop("registers"))
        fitted = Fitted.restore(named_head(details["head"], details["head_args"]), tensors)
        return cls(featurizer, fitted, boundary, temperature)
