"""Label files: `files` reads each into a table, and `entries` finds its images and labels."""
