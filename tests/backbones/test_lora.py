import pytest
import torch
from torch import nn

from reap_ray import InputError
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.lora import add_lora, lora_parameters
from tests.backbones.test_encoder import IMAGES
from tests.backbones.test_families import close, load, timm_folder
from tests.support import same_tensors


@pytest.mark.parametrize("kind", ["plain", "dinov3", "eva02-unfused", "post-norm"])
def test_adapters_start_idle_then_learn_and_merge_into_stock_timm(tmp_path, kind):
    stock, backbone = timm_folder(tmp_path, kind), load(tmp_path)
    encoder = Encoder(backbone).requires_grad_(False)
    add_lora(encoder.vit.blocks, 2, seed=0)
    close(encoder(IMAGES), stock(IMAGES))
    assert same_tensors(encoder.to_backbone(backbone.origin).tensors, backbone.tensors)

    adapters = lora_parameters(encoder)
    assert {*adapters} == {each for each in encoder.parameters() if each.requires_grad}
    optimizer = torch.optim.Adam(adapters, lr=0.3)
    encoder(IMAGES)[:, 0].sum().backward()
    optimizer.step()
    tuned = encoder(IMAGES)
    assert not torch.allclose(tuned, stock(IMAGES), atol=0.01)
    stock.load_state_dict(encoder.to_backbone(backbone.origin).tensors)
    close(tuned, stock(IMAGES))
    assert torch.equal(encoder(IMAGES), tuned)


def test_the_seed_alone_decides_the_start_and_autocast_works(backbone):
    def adapted(seed):
        encoder = Encoder(backbone)
        add_lora(encoder.vit.blocks[-1:], 2, seed=seed)
        return encoder

    first, again, other = (adapted(seed).state_dict() for seed in (0, 0, 1))
    assert same_tensors(first, again) and not same_tensors(first, other)
    with torch.autocast("cpu", torch.bfloat16):
        features = (encoder := adapted(0))(IMAGES)
    features[:, 0].sum().backward()
    assert len(lora_parameters(encoder)) == 4 and encoder.vit.blocks[-1].attn.qkv.lora_up.grad.any()


def test_a_block_without_attention_is_refused():
    with pytest.raises(InputError, match="Conv2d has none"):
        add_lora([nn.Conv2d(1, 1, 1)], 2, seed=0)
