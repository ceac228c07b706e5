"""Packs: a data set in a few large files, which suit object stores and network disks."""
