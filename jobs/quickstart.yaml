#!/usr/bin/env -S reap run
# A demo that needs no data or GPU: train on generated shapes, then recognise handwritten digits.
extends: dinov2.yaml
backbone: {image_size: 84}
data: {source: "demo:shapes", val: "demo:shapes-val"}
train: {epochs: 2, batch_size: 32, log_steps: 2}
eval: {targets: ["demo:digits"], episodes: 1000}
