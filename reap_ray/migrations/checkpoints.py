"""Checkpoints of format 1, which held REAP alone and numbered its optimizer's state."""

import re
from typing import Any

from torch import Tensor

# The order in which format 1 numbered the parameters. A weight comes before its bias.
_ORDER = """tau cls_token reg_token pos_embed patch_embed.proj norm_pre blocks norm
    learned_registers classifier""".split()  # noqa: SIM905
_ORDER_IN_A_BLOCK = ["norm1", "attn.qkv", "attn.proj", "ls1", "norm2", "mlp.fc1", "mlp.fc2", "ls2"]


def upgraded_checkpoint(
    tensors: dict[str, Tensor], header: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if header["format"] > 1:
        return tensors, header
    renamed = {key.replace("/perturbed.encoder.", "/encoder."): t for key, t in tensors.items()}
    names = [key.removeprefix("model/") for key in renamed if key.startswith("model/")]
    names.sort(key=_place)
    named = {
        re.sub(r"(?<=^optimizer/)\d+", lambda number: names[int(number[0])], key): tensor
        for key, tensor in renamed.items()
    }
    sums, steps = tensors["window"][:3].clone(), int(tensors["window"][3])
    sums[1] *= 100  # the accuracy was a share
    window = {"metrics": ["loss", "accuracy", "replaced_share"], "window_steps": steps}
    return named | {"window": sums}, header | window


def _place(name: str) -> tuple[int, int, int, bool]:
    module = re.sub(r"^(perturbed|encoder(\.vit)?)\.|\.(weight|bias|gamma)$", "", name)
    is_bias = name.endswith(".bias")
    if not module.startswith("blocks."):
        return _ORDER.index(module), 0, 0, is_bias
    _, block, part = module.split(".", 2)
    return _ORDER.index("blocks"), int(block), _ORDER_IN_A_BLOCK.index(part), is_bias
