#!/usr/bin/env -S reap run
# Fig. 10b: the number of appended registers.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep: {grid: {method.registers: [0, 4, 8, 16, 32, 64]}}
