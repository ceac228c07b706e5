# One seed each of REAP's variants and its rivals, under the protocol of training.yaml.
extends: training.yaml
train: {epochs: 2}
sweep:
  seeds: [0]
  arms:
    reap-fade: {method.noise_tokens: 8, method.fade_in_steps: 200}
    reap-random: {method.noise_tokens: 8, method.selection: random}
    reap-threshold: {method.noise_tokens: 8, method.selection: threshold}
    reap-exact: {}
    attn-temp: {method.name: attn-temp}
    cd-cls: {method.name: cd-cls}
    pmf:
      method: {name: pmf, args: {shots: 1, queries: 2, episodes_per_epoch: 203}}
    style-adv:
      method: {name: style-adv, args: {shots: 1, queries: 2, episodes_per_epoch: 203}}
