"""Job files: their schema, loading and comparison."""
