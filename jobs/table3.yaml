#!/usr/bin/env -S reap run
# Table 3: registers in fine-tuning, on the weights that the source job trained.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
backbone: {weights: ~/reap-runs/reap, image_size: null}
train: {epochs: 0}
eval: {shots: [1], settings: [finetune]}
sweep:
  arms:
    no-registers: {finetune.registers: 0}
    random-registers: {finetune.register_kind: random}
    learnable-registers: {}
