#!/usr/bin/env -S reap run
# AttnTemp, with the optimizer of its released code. docs/method.md says where this one departs.
extends: source.yaml
method: {name: attn-temp}
train: {optimizer: adamw, weight_decay: 0.01, backbone_lr: 1.0e-7}
