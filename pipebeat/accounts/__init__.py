"""User accounts, API tokens, rate limits and the audit log."""
