"""`make bench`. Weights are random and images generated, since only time and memory count."""
