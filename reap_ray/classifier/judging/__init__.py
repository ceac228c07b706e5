"""How good a classifier is: on its own held-out images, and on a test set."""
