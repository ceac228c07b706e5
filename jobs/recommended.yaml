#!/usr/bin/env -S reap run
# Source training for DINOv2: REAP with compact noise (docs/results.md). It keeps whichever mix of
# the trained and the starting weights does best on data.val, which may be the starting ones alone.
# With data.val=null, it holds out classes of data.source for that. Accuracy dips at first, so
# for a gain choose train.epochs to give over 1,000 steps, or 600 with method.fade_in_steps=200.
extends: source.yaml
backbone: {weights: facebook/dinov2-small, average: auto}
method: {noise_tokens: 8}
train: {epochs: 6, batch_size: 16}
eval: {readout: layers, views: whole, head: ridge, names: auto}
finetune: {mirror: false}
