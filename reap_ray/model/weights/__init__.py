"""Pretrained weights, from wherever they are published."""
