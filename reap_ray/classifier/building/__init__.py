"""From labelled images to a Classifier. Start at `adaptation`."""
