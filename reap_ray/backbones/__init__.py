"""Weights in and out, and the encoders that run them.

timm takes seconds to load, so each function that needs it says `import timm`. Two threads may
do that at once, which `from timm.models import …` would not survive.
"""
