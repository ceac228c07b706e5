"""Tuning a featurizer on a support set."""
