#!/usr/bin/env -S reap run
# StyleAdv: 2,000 episodes an epoch, one a step. docs/method.md says where this one departs.
extends: source.yaml
method: {name: style-adv}
train: {epochs: 20, batch_size: 100, optimizer: sgd, backbone_lr: 5.0e-5}
scaling: {workers: 1}
