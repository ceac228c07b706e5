# Two more seeds for the baseline and the two best variants on source validation. Set data.root.
extends: variants.yaml
sweep:
  seeds: [1, 2]
  arms:
    baseline: {method.registers: 0, method.replace_ratio: 0}
    pixel-noise-70-ramp:
      method: {registers: 0, fill: "fills:pixel_noise", fill_args: {ramp: 1}}
    drop-30: {method.registers: 0, method.replace_ratio: 0.3, method.fill: drop}
