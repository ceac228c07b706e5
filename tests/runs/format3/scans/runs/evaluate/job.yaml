#!/usr/bin/env -S reap run
kind: evaluate
name: evaluate
seed: 0
episode_seed: null
storage: scans/runs
selected_on_target: null
backbone: {weights: tiny.safetensors, image_size: 16, architecture: null, heads: 
    null, average: null}
method:
  name: reap
  args: {}
  registers: 16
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
  fade_in_steps: 0
data: {root: scans, source: miniImageNet/base, val: miniImageNet/val, bad_images: 
    stop, cache_gb: 0.0, cache_dir: null}
train:
  epochs: 50
  batch_size: 128
  micro_batch_size: auto
  optimizer: adam
  momentum: 0.9
  backbone_lr: 1e-05
  head_lr: 0.001
  weight_decay: 0.0
  warmup_epochs: 0.0
  schedule: constant
  schedule_epochs: null
  final_lr_share: 0.01
  layer_decay: 1.0
  label_smoothing: 0.0
  clip_norm: null
  lora_rank: null
  lora_lr: 0.0003
  augment: true
  augment_on_device: false
  reduced_decoding: false
  select: last
  keep_epochs: []
  val_episodes: 600
  precision: auto
  compile: false
  checkpoint_steps: 1000
  checkpoint_minutes: 5.0
  log_steps: 10
eval:
  targets: [loose]
  ways: 2
  shots: [1]
  queries: 2
  imbalance: null
  episodes: 6
  settings: [frozen]
  readout: cls
  views: centre
  head: centred
  head_args: {}
  refine_rounds: 0
  precision: auto
  batch_size: 64
finetune: {episodes: 600, steps: 10, batch_size: null, loss: classifier, trains: 
    all, blocks: null, lora_rank: 8, adapter_lr: 0.0007, registers: 16, 
    register_kind: learnable, register_init: corner, register_lr: 0.001, head_lr: 
    0.0003, backbone_lr: 1e-06, augment: true, views: null, episodes_per_batch: 
    1, micro_batch_size: 32, precision: auto, shard_size: 10}
scaling: {workers: auto, device: cpu, gpus_per_worker: 1.0, cpus_per_worker: 
    auto, decode_workers: auto, autoscaling: auto, max_gpus: 8, max_restarts: 3, 
    wait_minutes: 20.0}
tracking: {uri: null, experiment: reap}
sweep:
  grid: {}
  arms: {}
  space: {}
  search: random
  samples: 20
  seeds: []
  asha: false
  grace_epochs: 1
  reduction_factor: 3
  select_on_target: null
  keep_checkpoints: winner
  max_concurrent: auto
predict:
  classifier: ''
  images: []
  top: 1
  probabilities: false
  unknown: false
  embeddings: false
analyze:
  models: {}
  images: 256
  attention_images: 2
  bootstrap: 200
  noise_levels: [0.0, 0.005, 0.01, 0.02]
  draws: 3
