"""The `sweep` job."""
