"""From names, files and folders to a Backbone, and back to a folder for timm."""
