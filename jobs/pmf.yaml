#!/usr/bin/env -S reap run
# PMF's source stage: 2,000 episodes an epoch, one a step. docs/method.md says where it departs.
extends: source.yaml
method: {name: pmf}
train:
  epochs: 100
  batch_size: 100
  optimizer: sgd
  backbone_lr: 5.0e-5
  warmup_epochs: 5
  schedule: cosine
  final_lr_share: 0.02
scaling: {workers: 1}
