#!/usr/bin/env -S reap run
# Register count × noise std. τ is fixed, or training would move it across the grid.
extends: source.yaml
kind: sweep
method: {learn_noise_std: false}
scaling: {workers: 1}
sweep:
  grid:
    method.registers: [0, 4, 16]
    method.noise_std: [0.05, 0.1]
