"""Encoded images from an object store, and copies of its shards."""
