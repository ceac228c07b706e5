"""Any timm model, run whole: CNNs, Swin and whatever else no other family takes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.backbones.architecture import DEFAULT_IMAGE_SIZE, Architecture
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder, Stage, evenly_spaced
from reap_ray.common.errors import InputError, first_line


@dataclass(frozen=True, kw_only=True)
class TimmModel(Architecture):
    family = "timm"

    name: str
    arguments: dict[str, Any]
    """For timm. They hold `img_size` if the model is built for one size."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return True

    @classmethod
    def of(cls, model: Any, arguments: dict[str, Any]) -> Self:
        """`arguments` are those that timm was given for `model`."""
        stated = model.pretrained_cfg
        if "global_pool" in stated:
            arguments = {"global_pool": stated["global_pool"]} | arguments
        return cls(
            name=stated["architecture"],
            mean=list(stated["mean"]),
            std=list(stated["std"]),
            **cls.shape_of(model, arguments | {"num_classes": 0}),
        )

    @classmethod
    def shape_of(cls, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        """The remaining fields."""
        size = model.pretrained_cfg["input_size"][-1]
        if model.pretrained_cfg.get("fixed_input_size"):
            arguments = arguments | {"img_size": size}
        headless = _build(model.pretrained_cfg["architecture"], arguments)
        return {"image_size": size, "width": _width(headless, size), "arguments": arguments}

    @property
    def usual_image_size(self) -> int:
        return self.image_size if "img_size" in self.arguments else DEFAULT_IMAGE_SIZE

    def encoder_class(self) -> type[Encoder]:
        return TimmEncoder

    def timm_call(self) -> tuple[str, dict[str, Any]]:
        return self.name, dict(self.arguments)

    def empty_model(self) -> nn.Module:
        return _build(self.name, self.arguments)

    def describe(self) -> str:
        return f"{self.name}, with features of width {self.width} at {self.image_size} px"

    def resized(self, tensors: dict[str, Tensor], size: int) -> tuple[Self, dict[str, Tensor]]:
        sized = {"img_size": size} if "img_size" in self.arguments else {}
        after = replace(self, image_size=size, arguments=self.arguments | sized)
        try:
            model = after.empty_model()
            if any(tensors[key].shape != new.shape for key, new in model.state_dict().items()):
                model = _build(after.name, after.arguments, tensors)
                tensors = {key: value.clone() for key, value in model.state_dict().items()}
            return replace(after, width=_width(model, size)), tensors
        except Exception as error:  # timm's models assert, or fail wherever the size first matters
            raise InputError(
                f"{self.name} cannot run at {size} px ({first_line(error)}). "
                f"Set backbone.image_size={self.image_size}."
            ) from None


def _build(name: str, arguments: dict[str, Any], tensors: dict[str, Tensor] | None = None) -> Any:
    """On the CPU, since timm computes some buffers as it builds. It resizes `tensors` to fit."""
    import timm

    if not timm.is_model(name):
        raise InputError(f"The installed timm has no model '{name}'. Upgrade timm.")
    # A number of classes equal to the model's makes timm insist on every tensor.
    source = {"state_dict": tensors, "num_classes": 0, "label_offset": 0} if tensors else None
    with torch.random.fork_rng(devices=[]):
        build = timm.model_entrypoint(name)
        return build(pretrained=bool(tensors), pretrained_cfg_overlay=source, **arguments).eval()


@torch.no_grad()
def _width(model: nn.Module, size: int) -> int:
    (width,) = model(torch.zeros(1, 3, size, size))[0].shape
    return int(width)


class TimmEncoder(Encoder):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.model: Any = self.build(backbone.tensors)
        self.eval()

    def compile_blocks(self) -> None:
        self.model.compile()

    def forward(self, images: Tensor, extra: Tensor | None = None) -> Tensor:
        if extra is not None and extra.shape[1]:
            raise self.not_a_vit("Registers need")
        return self.model(self.normalise(images)).float()

    def stages(self, images: Tensor, count: int, extra: Tensor | None = None) -> list[Stage]:
        """The feature maps that timm lists for the model, layer-normed over their channels."""
        listed = getattr(self.model, "feature_info", [])
        modules = dict(self.model.named_modules())
        names = [each["module"] for each in getattr(listed, "info", listed)]
        names = [name for name in names if name in modules]
        found: dict[str, Stage] = {}

        def record(name: str, module: nn.Module, inputs: object, output: Any) -> None:
            outputs = [output] if isinstance(output, Tensor) else output
            # Of several outputs, one may have a row per patch rather than per image.
            cells = next(x for x in outputs if x.shape[0] == images.shape[0])
            found[name] = self._stage(cells, name)

        hooks = [
            modules[name].register_forward_hook(partial(record, name))
            for name in (names[index] for index in evenly_spaced(len(names), count))
        ]
        try:
            feature = self(images, extra)
        finally:
            for hook in hooks:
                hook.remove()
        *inner, last = found.values() or [Stage(feature, feature[:, None], "feature")]
        return [*inner, last._replace(summary=feature)]

    def _stage(self, cells: Tensor, name: str) -> Stage:
        """Few models state their layout, but a square image gives a square map."""
        if cells.ndim == 4:
            is_cube = len(set(cells.shape[1:])) == 1
            stated_last = getattr(self.model, "output_fmt", None) == "NHWC"
            channels_last = stated_last if is_cube else cells.shape[1] == cells.shape[2]
            cells = (cells if channels_last else cells.movedim(1, -1)).flatten(1, 2)
        prefix = cells.shape[1] - math.isqrt(cells.shape[1]) ** 2
        cells = F.layer_norm(cells.float(), cells.shape[-1:])
        return Stage(cells[:, 0] if prefix else cells.mean(dim=1), cells[:, prefix:], name)
