"""A saved classifier for a user's own classes."""
