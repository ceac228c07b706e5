"""Each layout turns the files under a path into a listing of labelled images."""
