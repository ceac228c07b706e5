#!/usr/bin/env -S reap run
# Fig. 11: the noise std, with τ fixed and learnable.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep:
  grid:
    method.noise_std: [0.001, 0.01, 0.1, 0.5, 1.0]
    method.learn_noise_std: [false, true]
