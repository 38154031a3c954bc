"""Slot accounting inside the caller's transaction: each slot gets a run, or a skipped run with the reason."""
