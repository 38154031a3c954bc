"""Why a run waits, failed or was skipped: a code with arguments, rendered as a sentence only for display."""

from executions.reasons.codes import ReasonCode
from executions.reasons.reason import NO_REASON, Reason

__all__ = ["NO_REASON", "Reason", "ReasonCode"]
