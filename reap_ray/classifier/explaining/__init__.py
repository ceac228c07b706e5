"""Why an image got its label."""
