# The rivals, under the protocol of training.yaml at half its length. An episode has 30 images.
extends: training.yaml
train: {epochs: 12, keep_epochs: [12]}
sweep:
  arms:
    attn-temp: {method.name: attn-temp}
    cd-cls: {method.name: cd-cls}
    pmf:
      method: {name: pmf, args: {shots: 1, queries: 5, episodes_per_epoch: 101}}
    style-adv:
      method: {name: style-adv, args: {shots: 1, queries: 5, episodes_per_epoch: 101}}
