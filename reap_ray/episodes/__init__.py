"""Few-shot episodes: sampling them, sharing out the work, and scoring it."""
