#!/usr/bin/env -S reap run
# Table 4: other backbones. iBOT is not on a hub: save its ViT-S/16 checkpoint at this path.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
eval: {shots: [5]}
sweep:
  arms:
    baseline: {method.registers: 0, method.replace_ratio: 0}
    reap: {}
  grid:
    backbone.weights:
      - openai/clip-vit-base-patch16
      - ~/reap-data/ibot-vits16.pth
      - vit_base_patch16_224.dino
