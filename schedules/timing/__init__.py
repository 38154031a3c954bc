"""Slot computation for schedules. No module reads a clock or a database: the time is always an argument."""
