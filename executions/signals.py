"""Notifications for the higher layers. Each is sent inside the transaction that changes the runs."""

from django.dispatch import Signal

# A started run succeeded, failed without a retry, or was cancelled. Arguments: run (a `FinishedRun`).
# This is the hot path: a receiver must not query on a success unless `run.has_success_listeners`.
run_finished = Signal()

# Runs were skipped, or recorded as skipped. Arguments: runs (a list of `SkippedRun`).
runs_skipped = Signal()
