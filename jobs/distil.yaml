#!/usr/bin/env -S reap run
# Teach a small model: reap run distil distil.teacher=DIR distil.images=FOLDER
# The result is the classifier in <storage>/<name>/classifier. docs/distilling.md has the rest.
kind: distil
backbone: {weights: facebook/dinov2-with-registers-small, image_size: 126}
method: {name: distil}
data: {root: ., val: null, bad_images: skip}
train:
  epochs: 12
  batch_size: 32
  optimizer: adamw
  backbone_lr: 3.0e-5
  weight_decay: 0.05
  warmup_epochs: 1
  schedule: cosine
  clip_norm: 1
  least_crop: 0.5
  jitter: 0
  mirror: false
eval: {readout: layers, views: whole}
