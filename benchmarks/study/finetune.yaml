# The `accurate` job's fine-tuning against its frozen setting, on the development sets.
# Set data.root. benchmarks/study/finetuning.py runs it at each number of shots, and pairs them.
extends: accurate
backbone: {weights: facebook/dinov2-small, image_size: 112}
eval:
  targets: [dev/steel, dev/textures, dev/sketches, dev/waste, dev/tiles, dev/blood]
  views: wide
  shots: [5]
  settings: [frozen, finetune]
  episodes: 600
finetune: {episodes: 15, shard_size: 15}
