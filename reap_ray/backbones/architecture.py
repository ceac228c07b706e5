"""What must be known of a network, beside its tensors, to build it again."""

from abc import ABC, abstractmethod
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from reap_ray.common.errors import InputError

DEFAULT_IMAGE_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """Give each new field a default, which must mean what older weights meant."""

    family: ClassVar[str]
    has_tokens: ClassVar[bool] = False
    uses_every_parameter: ClassVar[bool] = False
    """Whether a pass is known to give each of its parameters a gradient."""

    image_size: int
    width: int
    """Of the feature."""
    mean: list[float]
    std: list[float]

    def stored(self) -> dict[str, Any]:
        """What is at its default is left out, so that a new field changes no fingerprint."""
        defaults = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(self)
        }
        values = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        return {"family": self.family} | values

    @property
    def usual_image_size(self) -> int:
        return DEFAULT_IMAGE_SIZE

    @classmethod
    @abstractmethod
    def accepts(cls, model: Any) -> bool:
        """Whether this family can hold that timm model."""

    @abstractmethod
    def encoder_class(self) -> type[nn.Module]: ...

    @abstractmethod
    def empty_model(self) -> nn.Module:
        """The network with no classifier, ready to be assigned its tensors."""

    @abstractmethod
    def resized(self, tensors: dict[str, Tensor], size: int) -> tuple[Self, dict[str, Tensor]]: ...

    @abstractmethod
    def timm_call(self) -> tuple[str, dict[str, Any]]:
        """The name and arguments from which stock timm builds it."""

    @abstractmethod
    def describe(self) -> str: ...


@dataclass(frozen=True, kw_only=True)
class VitArchitecture(Architecture):
    """Blocks over a sequence of tokens, to which others can be added."""

    has_tokens = True

    patch_size: int
    depth: int

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    def describe(self) -> str:
        blocks = f"{self.depth} blocks of width {self.width}"
        return f"{blocks}, {self.grid**2} patches at {self.image_size} px"

    def check_size(self, size: int) -> None:
        if size % self.patch_size:
            nearest = max(1, round(size / self.patch_size)) * self.patch_size
            raise InputError(
                f"backbone.image_size={size} is not a multiple of the patch size, "
                f"{self.patch_size}. Use {nearest}."
            )
