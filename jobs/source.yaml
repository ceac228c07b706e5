#!/usr/bin/env -S reap run
# The paper's recipe: REAP on miniImageNet, scored frozen on the four targets.
kind: source
name: reap
seed: 0
storage: ~/reap-runs
backbone: {weights: vit_small_patch16_224.dino, image_size: 224}
method:
  registers: 16
  register_kind: random
  noise_std: 0.1
  replace_ratio: 0.7
  anchor_ratio: 0.7
  selection: cluster
  fill: noise
data: {root: ~/reap-data, source: miniImageNet/base, val: miniImageNet/val}
train: {epochs: 50, batch_size: 128, backbone_lr: 1.0e-5, head_lr: 1.0e-3, select: last}
eval:
  targets: [ChestX, ISIC, EuroSAT, CropDiseases]
  ways: 5
  shots: [1, 5]
  queries: 15
  episodes: 4000
  head: centred
  names: 'off'
  settings: [frozen]
scaling: {workers: auto, device: auto}
tracking: {uri: null, experiment: reap}
