"""Projects and their files."""
