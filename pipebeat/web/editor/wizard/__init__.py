"""The "+ New Pipeline" wizard."""
