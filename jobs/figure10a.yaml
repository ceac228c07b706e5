#!/usr/bin/env -S reap run
# Fig. 10a: the replaced share.
extends: source.yaml
kind: sweep
scaling: {workers: 1}
sweep: {grid: {method.replace_ratio: [0.1, 0.3, 0.5, 0.7, 0.9]}}
