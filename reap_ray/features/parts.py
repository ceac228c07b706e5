"""A feature, and the parts that it is made of."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Part:
    """A run of a feature's channels."""

    name: str
    width: int
    prior: float
    """Its weight before the support set is seen."""


def final_part(parts: Sequence[Part]) -> int:
    """The place of the backbone's own feature: the last stage's summary, or else the last part."""
    summaries = [place for place, part in enumerate(parts) if part.name.endswith(" summary")]
    return summaries[-1] if summaries else len(parts) - 1


@dataclass(frozen=True)
class Features:
    values: Tensor
    """[images, width] or [E, images, width]: the parts, side by side."""
    parts: tuple[Part, ...]

    @classmethod
    def whole(cls, values: Tensor) -> "Features":
        return cls(values, (Part("final feature", values.shape[-1], 1.0),))

    @classmethod
    def mean(cls, by_view: Sequence["Features"]) -> "Features":
        total = sum((each.values for each in by_view[1:]), by_view[0].values)
        return cls(total / len(by_view), by_view[0].parts)

    @property
    def is_layered(self) -> bool:
        return len(self.parts) > 1

    @property
    def final_span(self) -> slice:
        place = final_part(self.parts)
        start = sum(part.width for part in self.parts[:place])
        return slice(start, start + self.parts[place].width)

    def pieces(self) -> tuple[Tensor, ...]:
        return self.values.split([part.width for part in self.parts], dim=-1)
