"""From an ImageSet's rows to batches of pixels, ahead of the model that needs them."""
