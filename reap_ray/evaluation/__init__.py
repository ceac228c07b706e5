"""The target stage: features, episodes, fine-tuning and their scores."""
