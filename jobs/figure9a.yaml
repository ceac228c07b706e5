#!/usr/bin/env -S reap run
# Fig. 9a: the block where REAP applies.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep: {grid: {method.block: [0, 2, 4, 6, 8, 10]}}
