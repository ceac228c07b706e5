"""What to label next, which labels to doubt, and the page for both."""
