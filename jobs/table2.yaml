#!/usr/bin/env -S reap run
# Table 2: what each part of the source stage adds.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
eval: {shots: [5]}
sweep:
  arms:
    baseline: {method.registers: 0, method.replace_ratio: 0}
    random-registers: {method.replace_ratio: 0}
    reap: {}
    random-mask: {method.registers: 0, method.selection: random, method.fill: drop}
    cluster-mask: {method.registers: 0, method.fill: drop}
