"""From images to features: views, readouts, the featurizer and its cache."""
