# One epoch of DINOv2-S on the sample data, for each way of perturbing it. Set data.root.
extends: source
kind: sweep
backbone: {weights: facebook/dinov2-small, image_size: 84}
data: {source: tiny-imagenet/base, val: tiny-imagenet/val}
train: {epochs: 1, batch_size: 32}
eval: {shots: [5]}
scaling: {workers: 1, cpus_per_worker: 1}
sweep:
  arms:
    baseline: {method.registers: 0, method.replace_ratio: 0}
    pixel-noise-30:
      method: {registers: 0, replace_ratio: 0.3, fill: "fills:pixel_noise"}
    pixel-noise-70-ramp:
      method: {registers: 0, fill: "fills:pixel_noise", fill_args: {ramp: 1}}
    reap: {}
    reap-compact: {method.noise_tokens: 16}
    drop-30: {method.registers: 0, method.replace_ratio: 0.3, method.fill: drop}
    untrained: {train.epochs: 0}
