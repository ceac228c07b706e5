#!/usr/bin/env -S reap run
# Fig. 9b: the anchor ratio, with both patch descriptors.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep:
  grid:
    method.anchor_ratio: [0.1, 0.3, 0.5, 0.7, 0.9]
    method.descriptor: [pixels, mean]
