"""The Celery worker: its main process supervises, and its pool processes execute runs and previews."""
