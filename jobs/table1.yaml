#!/usr/bin/env -S reap run
# Every setting of the paper's Table 1, on the weights that the source job trained.
extends: evaluate.yaml
backbone: {weights: ~/reap-runs/reap}
eval:
  settings: [frozen, frozen-transductive, finetune, finetune-transductive]
  refine_rounds: auto
