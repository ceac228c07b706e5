#!/usr/bin/env -S reap run
# Fig. 1: learnable and random registers, shallow and deep, by count. The counts are ours.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
method: {replace_ratio: 0}
sweep:
  grid:
    method.register_kind: [learnable, random]
    method.register_depth: [shallow, deep]
    method.registers: [0, 4, 16, 64, 128]
