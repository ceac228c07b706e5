"""Measurements that explain a model."""
