"""The encoder and the perturbation that REAP trains it with."""
