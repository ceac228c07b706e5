# REAP's variants, under the protocol of training.yaml at half its length.
extends: training.yaml
train: {epochs: 12, keep_epochs: [1, 3, 12]}
sweep:
  arms:
    reap-fade: {method.noise_tokens: 8, method.fade_in_steps: 300}
    reap-random: {method.noise_tokens: 8, method.selection: random}
    reap-threshold: {method.noise_tokens: 8, method.selection: threshold}
    reap-float32: {method.noise_tokens: 8, train.precision: float32}
    reap-lora: {method.noise_tokens: 8, train.lora_rank: 8}
    drop-30: {method.registers: 0, method.replace_ratio: 0.3, method.fill: drop}
