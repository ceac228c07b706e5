# The `accurate` job's fine-tuning against its frozen setting, on the development sets and pools.
# Set data.root. benchmarks/study/finetuning.py runs it, and pairs the two.
extends: accurate
backbone: {weights: facebook/dinov2-small, image_size: 112}
eval:
  targets: [dev/steel, dev/textures, dev/sketches, dev/waste, dev/tiles, dev/blood,
            pools/sketches, pools/paintings, pools/blood]
  shots: [20]
  queries: 10  # the smallest classes hold 30 images
  settings: [frozen, finetune]
  episodes: 600
finetune: {episodes: 8, shard_size: 8}
