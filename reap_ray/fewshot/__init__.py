"""The target stage: episodes, heads, fine-tuning and the saved classifier."""
