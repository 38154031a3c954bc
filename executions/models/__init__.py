from executions.models.alerts import Alert, Delivery
from executions.models.nodes import Node
from executions.models.previews import Preview
from executions.models.runs import ACTIVE_STATUSES, Attempt, Run, SkipReason, Source, Status

__all__ = [
    "ACTIVE_STATUSES",
    "Alert",
    "Attempt",
    "Delivery",
    "Node",
    "Preview",
    "Run",
    "SkipReason",
    "Source",
    "Status",
]
