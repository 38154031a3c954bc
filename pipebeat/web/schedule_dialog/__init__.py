"""The Schedule Pipeline dialog."""
