# Source training of DINOv2-S on the Caltech sample: the main arms. Set data.root.
# It keeps some epochs' weights, which training_scores.py then scores on every dev set.
extends: source
kind: sweep
backbone: {weights: facebook/dinov2-small, image_size: 112}
data: {source: caltech, val: dev/tiles}
train: {epochs: 3, batch_size: 16, keep_epochs: [1, 3, 6], val_episodes: 100}
eval: {targets: [], shots: [5], episodes: 100}
scaling: {workers: 1, cpus_per_worker: 1}
sweep:
  seeds: [0, 1, 2]
  arms:
    baseline: {method.name: supervised}
    reap: {method.noise_tokens: 8, train.epochs: 6}
    reap-fade: {method.noise_tokens: 8, method.fade_in_steps: 200}
