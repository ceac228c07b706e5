"""Images to features, for any family. Nothing here is random."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.lora import merge_lora
from reap_ray.common.arithmetic import autocast, without_tf32
from reap_ray.common.errors import InputError
from reap_ray.runs.origin import Origin

_FAR_ABOVE_WHITE = 3
_OVERSHOOT = 0.15  # of bicubic resizing
_ROUNDING = 0.01  # of a level


class Stage(NamedTuple):
    """What one depth of the model makes of a batch, in float32."""

    summary: Tensor
    """[batch, width]: the CLS token or, without one, the pooled feature."""
    patches: Tensor
    """[batch, n, width]: the patch tokens, or the cells of a feature map."""
    name: str
    by_attention: bool = False
    """Whether a head of its own drew the summary from the patches, as in SigLIP."""


class Readable(Protocol):
    """What a readout needs of an encoder."""

    def arithmetic(self) -> AbstractContextManager[object]: ...

    def __call__(self, images: Tensor, extra: Tensor | None, /) -> Tensor: ...

    def stages(self, images: Tensor, count: int, extra: Tensor | None, /) -> list[Stage]: ...


def evenly_spaced(total: int, count: int) -> list[int]:
    """Up to `count` of the indices below `total`, ending with the last: 2, 5, 8, 11 of 12."""
    count = min(count, total)
    return [total - 1 - total * rest // count for rest in reversed(range(count))]


class Encoder(nn.Module):
    """`Encoder(backbone)` gives the subclass of the backbone's family, in eval mode."""

    precision = "float32"
    """Another only in the copy that `at_precision` makes."""
    checks_floats = False
    """Only for a user's own calls, since it waits for the device."""
    mean: Tensor
    std: Tensor

    def __new__(cls, backbone: Backbone | None = None) -> "Encoder":
        kind: Any = backbone.architecture.encoder_class() if backbone and cls is Encoder else cls
        return super().__new__(kind)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.architecture = backbone.architecture
        for name in ("mean", "std"):
            values = torch.tensor(getattr(self.architecture, name)).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def build(self, tensors: dict[str, Tensor]) -> nn.Module:
        model = self.architecture.empty_model()
        # Assigning is the only way onto the meta device, but it would untie shared parameters.
        is_empty = next(model.parameters()).is_meta
        # One layout, so that results do not depend on how a file's tensors lay in memory.
        copies = {
            name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
        }
        model.load_state_dict(copies, assign=is_empty)
        for module in model.modules():
            # Otherwise timm reads the weight of `qkv` itself, past whatever wraps that layer.
            if hasattr(module, "qkv_bias_separate"):
                module.qkv_bias_separate = True  # type: ignore[assignment]
        return model

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def image_size(self) -> int:
        return self.architecture.image_size

    @property
    def feature_width(self) -> int:
        return self.architecture.width

    @property
    def token_width(self) -> int:
        return self.architecture.width

    @property
    def prefix_length(self) -> int:
        """Tokens before the patches."""
        return 0

    def arithmetic(self) -> AbstractContextManager[object]:
        """The context to call it in. Features come out in float32 at any precision."""
        is_rounded = self.precision == "bfloat16"
        return autocast(self.device, "bfloat16") if is_rounded else without_tf32(self.device)

    def normalise(self, images: Tensor) -> Tensor:
        images = images.to(self.device, non_blocking=True)
        if images.dtype == torch.uint8:
            return (images / 255 - self.mean) / self.std
        if self.checks_floats and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            _require_normalised(images, self.mean, self.std)
        return images

    def forward(self, images: Tensor, extra: Tensor | None = None) -> Tensor:
        """[batch, 3, size, size] to [batch, width]. `extra` [batch, n, width] joins the tokens.

        uint8 images are normalised here; float ones are taken as normalised.
        """
        raise NotImplementedError

    def stages(self, images: Tensor, count: int, extra: Tensor | None = None) -> list[Stage]:
        """Up to `count` evenly spaced depths, from one pass. The last's summary is the feature."""
        raise NotImplementedError

    def compile_blocks(self) -> None:
        raise NotImplementedError

    def embed(self, images: Tensor) -> Tensor:
        raise self.not_a_vit("Working on tokens needs")

    def not_a_vit(self, what_needs: str) -> InputError:
        return InputError(
            f"{what_needs} a ViT that takes extra tokens, and this backbone "
            f"({self.architecture.describe()}) is none. docs/jobs.md lists those that are."
        )

    def to_backbone(self, origin: Origin) -> Backbone:
        """The tensors of the one module that an encoder holds, and its own, under their names."""
        if self.precision != "float32":
            raise ValueError("This copy's weights are rounded. Save the encoder that it came from.")
        tensors = {
            name.split(".", 1)[-1]: tensor.detach().to("cpu", copy=True)
            for name, tensor in self.state_dict().items()
        }
        return Backbone(self.architecture, merge_lora(tensors), origin)


@torch.no_grad()
def _require_normalised(images: Tensor, mean: Tensor, std: Tensor) -> None:
    """Refuses pixels of 0 to 1 or of 0 to 255. A constant, such as a dummy of zeros, passes."""
    if not images.numel() or images.ndim < 3 or images.shape[-3] != len(mean):
        return
    low, high = map(float, images.aminmax())
    if low < -_OVERSHOOT * max(1, high) or low == high:
        return
    if high <= 1 + _OVERSHOOT:
        # A pale picture lies there when normalised too, but then it gives whole levels back.
        levels = 255 * (images.float() * std + mean)
        if not mean.any() or (levels - levels.round()).abs().max() < _ROUNDING:
            return
    elif high < _FAR_ABOVE_WHITE * float(((1 - mean) / std).max()):
        return
    raise InputError(
        f"These images hold values from {low:.3g} to {high:.3g}, so they are not normalised. Give "
        "uint8 pixels, or for pixels of 0 to 1, (images - encoder.mean) / encoder.std."
    )
