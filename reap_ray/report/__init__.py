"""Tables and plots from stored results."""
