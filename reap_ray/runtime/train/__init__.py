"""Source training on Ray Train: `driver` starts it, and `entry` leads to each `worker`."""
