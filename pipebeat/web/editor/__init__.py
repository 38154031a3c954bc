"""The pipeline wizard and editor, versions and watermarks."""
