"""The teacher's side of a `distil` job."""
