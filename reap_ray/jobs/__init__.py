"""What each kind of job does, from top to bottom. An executor decides where it runs."""
