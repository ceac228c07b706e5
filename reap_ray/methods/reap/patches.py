"""What a selection rule or a fill sees of a batch."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.families.plain_vit import PlainVit
from reap_ray.backbones.token_encoder import TokenEncoder
from reap_ray.common.draws import Draws


@dataclass(frozen=True, kw_only=True)
class Patches:
    """B images of L patches. A rule returns scores [B, L]; a fill returns tokens [B, n, width]."""

    pixels: Tensor
    """[B, L, 3 * patch * patch], normalised, channel by channel."""
    tokens: Tensor
    """[B, L, width], with any added positions, as they enter `method.block`."""
    draws: Draws
    """Random numbers keyed by seed, epoch and image: `draws.normal("name", L)` is [B, L]."""
    noise_std: Tensor
    """|τ|, a scalar with a gradient."""
    progress: float
    """The share of training that is done, from 0 to 1."""
    replaced: Tensor
    """[B, n] indices of the patches to fill, highest score first. Empty during selection."""
    encoder: TokenEncoder

    def take(self, values: Tensor) -> Tensor:
        """The replaced patches' rows of `values` [B, L, ...]."""
        return take_rows(values, self.replaced)

    def embed(self, pixels: Tensor) -> Tensor:
        """Tokens for other `pixels` [B, n, 3 * patch * patch] at the replaced positions."""
        vit, shape = self.encoder.vit, self.encoder.architecture
        if not isinstance(shape, PlainVit):  # the slower way, which suits any embedding
            cells = self.pixels.scatter(
                1, self.replaced[..., None].expand_as(pixels), pixels.float()
            )
            side = shape.grid * shape.patch_size
            images = F.fold(cells.mT, side, shape.patch_size, stride=shape.patch_size)
            images = F.pad(images, (0, shape.image_size - side) * 2)
            return self.take(self.encoder.embed(images)[:, self.encoder.prefix_length :])
        projection = vit.patch_embed.proj
        tokens = F.linear(pixels, projection.weight.flatten(1), projection.bias)
        positions = vit.pos_embed[:, -self.pixels.shape[1] :].expand(len(pixels), -1, -1)
        return vit.norm_pre(tokens + self.take(positions))


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def patchify(images: Tensor, patch_size: int) -> Tensor:
    """[B, 3, size, size] to [B, L, 3 * patch * patch], row by row."""
    cells = images.unfold(2, patch_size, patch_size).unfold(3, patch_size, patch_size)
    return cells.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
