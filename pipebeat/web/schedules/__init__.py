"""The schedule list, a schedule's page, diagnostics and backfills."""
