"""The source stage, in plain PyTorch."""
