# One seed of training.yaml on the paper's backbone, with exact noise. Give it a storage of its own.
extends: training.yaml
backbone: {weights: vit_small_patch16_224.dino}
sweep:
  seeds: [0]
  arms:
    baseline: {method.name: supervised}
    reap: {}
