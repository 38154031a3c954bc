from django.dispatch import Signal

# Schedules were created, edited, activated or deactivated. Sent inside the transaction. Arguments: schedules, now.
schedules_changed = Signal()

# Sent by every Beat about once a second, outside any transaction. Receivers must not block. Arguments: now.
maintenance_due = Signal()

# The next three are sent inside the transaction that records the event. They are separate from the signals of
# `executions` so that their order relative to this app's receivers does not depend on the order of INSTALLED_APPS.

# A schedule's run failed, or succeeded after a failure. Sent before dependents start.
# Arguments: run (a `FinishedRun`).
schedule_failed_or_recovered = Signal()

# A run failed that is neither a test nor a backfill. Sent after dependents start. Arguments: run (a `FinishedRun`).
upstream_failed = Signal()

# Runs were skipped. Sent before skip compaction may delete them. Arguments: runs (a list of `SkippedRun`).
slots_skipped = Signal()
