# One seed of each rival, under the protocol of training.yaml. An episode has 15 images.
extends: training.yaml
sweep:
  seeds: [0]
  arms:
    attn-temp: {method.name: attn-temp}
    cd-cls: {method.name: cd-cls}
    pmf:
      method: {name: pmf, args: {shots: 1, queries: 2, episodes_per_epoch: 203}}
    style-adv:
      method: {name: style-adv, args: {shots: 1, queries: 2, episodes_per_epoch: 203}}
