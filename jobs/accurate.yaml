#!/usr/bin/env -S reap run
# The most accurate settings without source training, chosen on development domains
# (docs/results.md). They are not the paper's: the weights, a download of 1.5 GB, also read the
# class names. Add eval.imbalance=2 to make the queries uneven, as real ones are, or
# eval.settings=finetune to tune in each episode (docs/method.md).
extends: evaluate.yaml
backbone: {weights: google/siglip2-base-patch16-224}
eval:
  readout: layers
  views: whole
  head: ridge
  names: auto
  settings: [frozen, frozen-transductive]
finetune:
  loss: leave-one-out
  steps: 20
  batch_size: 32
  backbone_lr: 3.0e-6
  registers: 0
  mirror: false
