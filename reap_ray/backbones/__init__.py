"""Weights in and out, and the encoders that run them."""
