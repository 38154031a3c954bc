"""Backups: one ZIP file with all tables and project files, independent of PostgreSQL's tools and version."""
