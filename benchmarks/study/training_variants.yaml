# One seed each of REAP's variants, under the protocol of training.yaml.
extends: training.yaml
sweep:
  seeds: [0]
  arms:
    reap-exact: {}
    reap-random: {method.noise_tokens: 8, method.selection: random}
    reap-threshold: {method.noise_tokens: 8, method.selection: threshold}
