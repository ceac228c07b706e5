#!/usr/bin/env -S reap run
# The paper's Tables 1 and 2 at full scale, printed beside its figures. Run only at toy scale.
# docs/method.md estimates its GPU hours.
extends: table2.yaml
eval: {shots: [1, 5], refine_rounds: auto}
scaling: {device: cuda}
sweep:
  arms.reap:
    eval.settings: [frozen, finetune, finetune-transductive]
