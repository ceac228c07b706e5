"""AttnTemp (Zou et al., NeurIPS 2024): for a whole epoch, most blocks attend uniformly."""

from pydantic import Field
from torch import Tensor

from reap_ray.backbones.blocks import fused_attention
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.methods.base import Batch, Context, Setup, StepOutput
from reap_ray.methods.supervised import Supervised


def uniform_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """What a softmax makes of logits that are multiplied by zero."""
    return value.mean(dim=-2, keepdim=True).expand(-1, -1, query.shape[-2], -1)


class AttnTemp(Supervised):
    class Config(Supervised.Config):
        uniform_share: float = Field(0.8, ge=0, le=1)
        """The chance that a block's attention is uniform in an epoch."""

    needs_tokens = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.uses_every_parameter = False

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        encoder = as_vit(self.encoder, "AttnTemp needs")
        chances = context.epoch_draws.uniform("uniform blocks", encoder.architecture.depth)[0]
        are_uniform = (chances < self.config.uniform_share).tolist()
        tokens = encoder.embed(batch.images)
        for block, is_uniform in enumerate(are_uniform):
            attend = uniform_attention if is_uniform else fused_attention
            tokens = encoder.run_blocks(tokens, range(block, block + 1), attend=attend)
        return self.classify(encoder.pool(tokens), batch.labels, uniform_blocks=sum(are_uniform))
