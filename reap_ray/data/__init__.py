"""Images on disk, in any layout, as one table and as batches."""
