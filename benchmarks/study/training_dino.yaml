# The protocol of training.yaml on the paper's backbone and image size. Give it a storage of its own.
extends: training.yaml
backbone: {weights: vit_small_patch16_224.dino, image_size: 224}
train: {epochs: 12, keep_epochs: [1, 3, 6, 12], augment_on_device: true}
