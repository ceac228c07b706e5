#!/usr/bin/env -S reap run
kind: sweep
name: sweep
seed: 0
episode_seed: null
storage: runs
selected_on_target: null
backbone: {weights: tiny.safetensors, image_size: null, architecture: null, heads: null}
method:
  registers: 2
  register_kind: random
  register_depth: shallow
  noise_std: 0.1
  learn_noise_std: true
  replace_ratio: 0.7
  anchor_ratio: 0.7
  descriptor: pixels
  selection: cluster
  selection_args: {}
  threshold: 0.3
  fill: noise
  fill_args: {}
  block: 0
  noise_tokens: null
data: {root: data, source: source, val: val, bad_images: stop}
train: {epochs: 1, batch_size: 6, micro_batch_size: auto, optimizer: adam, backbone_lr: 0.001,
  head_lr: 0.001, weight_decay: 0.0, augment: true, select: last, val_episodes: 5,
  precision: auto, compile: false, checkpoint_steps: 1000, checkpoint_minutes: 5.0,
  log_steps: 10}
eval:
  targets: [target]
  ways: 2
  shots: [1]
  queries: 2
  episodes: 10
  settings: [frozen]
  head: centred
  head_args: {}
  refine_rounds: 0
  batch_size: 64
finetune: {episodes: 2, steps: 2, registers: 2, register_kind: learnable, register_init: corner,
  register_lr: 0.001, head_lr: 0.0003, backbone_lr: 1.0e-06, views: null, episodes_per_batch: 1,
  micro_batch_size: 32, precision: auto, shard_size: 10}
scaling: {workers: 1, device: cpu, gpus_per_worker: 1.0, cpus_per_worker: 1, decode_workers: auto,
  autoscaling: auto, max_restarts: 3, wait_minutes: 20.0}
tracking: {uri: null, experiment: reap}
sweep:
  grid: {}
  arms:
    plain: {}
    own:
      method:
        selection: ideas:flattest
        selection_args: {jitter: 0.1}
        fill: ideas:placed_noise
      eval.head: ideas:nearest_image
  space: {}
  search: random
  samples: 20
  seeds: []
  asha: false
  grace_epochs: 1
  reduction_factor: 3
  select_on_target: null
  max_concurrent: auto
analyze:
  models: {}
  images: 256
  attention_images: 2
  bootstrap: 200
  noise_levels: [0.0, 0.005, 0.01, 0.02]
  draws: 3
