#!/usr/bin/env -S reap run
# Optuna over a continuous space, with ASHA stopping the trials that lag.
extends: sweep.yaml
sweep:
  grid: {}
  space:
    method.registers: {integers: [0, 32]}
    method.noise_std: {loguniform: [0.01, 1.0]}
    method.replace_ratio: {uniform: [0.1, 0.9]}
  search: optuna
  samples: 30
  asha: true
  grace_epochs: 5
