"""REAP: most patches replaced by noise, and random registers appended."""
