"""From the bytes of an image file to the values that it holds, and from those to 8 bits."""
