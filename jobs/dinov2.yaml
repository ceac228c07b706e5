#!/usr/bin/env -S reap run
# For short runs on DINOv2, which takes hundreds of steps to recover from the paper's noise:
# it drops a few clustered patches instead. Longer runs gain from `recommended` (docs/results.md).
extends: source.yaml
backbone: {weights: facebook/dinov2-small}
method: {registers: 0, replace_ratio: 0.3, fill: drop}
