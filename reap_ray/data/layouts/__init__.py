"""From the files under a path to a listing of images and classes. `choosing` is the way in."""
