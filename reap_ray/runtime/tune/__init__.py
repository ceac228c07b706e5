"""Shards and a sweep's trials on Ray Tune."""
