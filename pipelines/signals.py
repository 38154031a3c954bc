"""Signals for the higher layers. Each is sent inside the transaction of the change."""

from django.dispatch import Signal

# Sent after pipelines are published, paused, resumed, archived or restored.
# Arguments: `pipelines` (a list), and optionally `paused_until` (the value of `resume_at` before the change).
pipeline_changed = Signal()

# Sent when pipelines are being archived or deleted. A receiver may reject that by raising `ConflictError`.
# Arguments: `actor`, `pipelines`, `force`, `deleting`.
pipeline_removing = Signal()
