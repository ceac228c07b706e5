#!/usr/bin/env -S reap run
# The most accurate settings without training, chosen on development domains (docs/results.md).
# They are not the paper's. Add eval.imbalance=2 to make the queries uneven, as real ones are.
extends: evaluate.yaml
eval:
  readout: layers
  views: wide
  head: ridge
  settings: [frozen, frozen-transductive]
