"""Images that a program holds: lists, arrays, DataFrames and Hugging Face datasets."""
