"""What a job stores, and statistics over it."""
