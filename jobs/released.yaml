#!/usr/bin/env -S reap run
# The recipe of the authors' code, except that the epoch is chosen on validation classes.
extends: source.yaml
method: {selection: threshold, threshold: 0.3, descriptor: pixels}
train: {epochs: 100, optimizer: adamw, weight_decay: 0.01, backbone_lr: 1.0e-6, select: best}
