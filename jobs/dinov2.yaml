#!/usr/bin/env -S reap run
# For DINOv2, whose features the paper's noise erases: drop a few clustered patches instead.
# docs/results.md compares the candidates.
extends: source.yaml
backbone: {weights: facebook/dinov2-small}
method: {registers: 0, replace_ratio: 0.3, fill: drop}
