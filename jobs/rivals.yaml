#!/usr/bin/env -S reap run
# The baseline, REAP and four rivals from the paper's Table 1, on the same episodes.
# Each arm trains as the job of its name does, and REAP as `source`.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep:
  arms:
    baseline: {method.registers: 0, method.replace_ratio: 0}
    reap: {}
    attn-temp:
      method.name: attn-temp
      train: {optimizer: adamw, weight_decay: 0.01, backbone_lr: 1.0e-7}
    cd-cls:
      method.name: cd-cls
      train: {epochs: 100, optimizer: adamw, weight_decay: 0.01, backbone_lr: 1.0e-7}
    pmf:
      method.name: pmf
      train:
        epochs: 100
        batch_size: 100
        optimizer: sgd
        backbone_lr: 5.0e-5
        warmup_epochs: 5
        schedule: cosine
        final_lr_share: 0.02
    style-adv:
      method.name: style-adv
      train: {epochs: 20, batch_size: 100, optimizer: sgd, backbone_lr: 5.0e-5}
