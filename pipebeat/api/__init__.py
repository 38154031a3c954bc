"""The REST API. Its endpoints call the same services and selectors as the web pages and the command line."""
