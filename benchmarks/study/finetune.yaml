# The default fine-tuning against frozen features, on source validation classes. Set data.root.
extends: evaluate
backbone: {weights: facebook/dinov2-small, image_size: 84}
eval:
  targets: [tiny-imagenet/val]
  shots: [1]
  settings: [frozen, frozen-transductive, finetune, finetune-transductive]
  refine_rounds: auto
finetune: {episodes: 100, shard_size: 5}
