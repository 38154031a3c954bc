"""Writes: saving and dispatching schedules, calendars and backfills."""
