"""Health checks, metrics, logs, retention, schema migration and backups."""
