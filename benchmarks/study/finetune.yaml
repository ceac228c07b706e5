# The default fine-tuning against frozen features, and against its cheaper forms, on source
# validation classes. Set data.root.
extends: variants.yaml
train: {epochs: 0}
eval: {targets: [], shots: [1], settings: [frozen, finetune], episodes: 40}
finetune: {episodes: 40, shard_size: 5}
sweep:
  arms:
    full: {}
    frozen-backbone: {finetune.backbone_lr: 0}
    read-only: {finetune.backbone_lr: 0, finetune.read_only: true}
