#!/usr/bin/env -S reap run
# Source training for DINOv2: REAP with compact noise, averaged half and half with the starting
# weights (docs/results.md). It takes any data.source, and data.val may be null. Accuracy dips
# at first, so choose train.epochs to give over 1,000 steps, or 600 with method.fade_in_steps=200.
extends: source.yaml
backbone: {weights: facebook/dinov2-small, average: 0.5}
method: {noise_tokens: 8}
train: {epochs: 6, batch_size: 16}
eval: {readout: layers, views: wide, head: ridge}
