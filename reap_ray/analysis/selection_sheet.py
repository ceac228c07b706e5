"""What training sees: each rule's anchors and replaced patches."""

from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.common.figures import image_grid, plain
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.methods.reap.perturbation import PerturbedEncoder
from reap_ray.methods.reap.selection import RULES, draw_anchors

_VEIL = 0.85


@torch.no_grad()
def selection_sheet(encoder: Encoder, images: Tensor, **method: Any) -> Figure:
    """A figure of the patches that each rule replaces in uint8 `images` [n, 3, size, size]."""
    encoder = as_vit(encoder, "A selection sheet needs")
    config = with_values(Job(), {"method": method}).method
    rules = list(dict.fromkeys([config.selection, *RULES]))
    draws = Draws.for_rows(torch.arange(len(images)), "selection sheet").to(encoder.device)
    grid, patch = encoder.architecture.grid, encoder.architecture.patch_size
    tokens = encoder.run_blocks(encoder.embed(images), range(config.block))
    anchors = draw_anchors(draws, grid**2, config.anchor_ratio).view(-1, grid, grid).cpu()
    pictures = images.cpu().permute(0, 2, 3, 1) / 255

    figure, cells = image_grid(1 + len(rules), len(images))
    figure.suptitle("Replaced patches are grey; dots are anchors", fontsize=10)
    for cell, picture in zip(cells[0], pictures, strict=True):
        cell.imshow(picture.numpy())
    for rule, row in zip(rules, cells[1:], strict=True):
        other = config.model_copy(update={"selection": rule, "selection_args": {}})
        perturbed = PerturbedEncoder(encoder, config if rule == config.selection else other)
        count = grid**2 - perturbed.kept_count(images, draws)
        order = perturbed.rank(images, tokens, draws, 1.0)[1].cpu()
        replaced = torch.zeros(order.shape).scatter(1, order[:, :count], _VEIL).view(-1, grid, grid)
        veils = replaced.repeat_interleave(patch, 1).repeat_interleave(patch, 2)[..., None]
        for cell, picture, veil, marks in zip(row, pictures, veils, anchors, strict=True):
            cell.imshow((picture * (1 - veil) + 0.55 * veil).numpy())
            if rule in ("cluster", "threshold") and count:
                down, across = (marks.nonzero() * patch + (patch - 1) / 2).numpy().T
                cell.scatter(across, down, s=24 / grid, c="#d55e00", linewidths=0)
        label = f"{rule.rpartition(':')[2]}\n{count} of {grid**2}"
        row[0].set_ylabel(plain(label), fontsize=9, weight="bold" if rule == rules[0] else None)
    return figure
