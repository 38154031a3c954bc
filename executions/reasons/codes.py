from enum import StrEnum, auto


class ReasonCode(StrEnum):
    """The values are stored, and public as `reason_code`. Comments list the arguments; `cause` is a nested reason."""

    NONE = ""
    TEXT = auto()  # text: a stored sentence that the migration to codes could not parse

    # A queued run.
    WAITING_FOR_WORKER = auto()
    WAITING_FOR_UPSTREAMS = auto()  # upstreams, external_pipeline_ids; no arguments if redacted
    PIPELINE_LOCKED = auto()
    STEP_DEFERRED = auto()  # message
    RETRYING = auto()  # retry_number, max_retries, delay_seconds, cause
    RESTARTING = auto()  # cause

    # Computed on read, never stored.
    PIPELINE_RUNNING = auto()  # run_id
    MAINTENANCE = auto()
    HELD_AFTER_RESTORE = auto()
    QUEUE_NOT_SERVED = auto()  # queue
    POOL_MISSING = auto()  # pool
    POOL_FULL = auto()  # pool
    BACKLOG = auto()
    WORKER_UNRESPONSIVE = auto()

    # A finished attempt or run.
    NOTHING_TO_DO = auto()  # message
    STEP_FAILED = auto()  # step_number, step_title, message, is_free_of_rows (optional)
    OUTCOME_UNKNOWN = auto()  # the arguments of STEP_FAILED
    RUN_ERROR = auto()  # message
    RESULT_NOT_RECORDED = auto()  # message
    TIMED_OUT = auto()  # timeout_seconds (or null), step_number, step_title
    MEMORY_LIMIT_EXCEEDED = auto()  # limit_mb
    CANCELLED = auto()  # cancelled_by
    WORKER_LOST = auto()  # worker
    WORKER_PROCESS_DIED = auto()  # worker
    NOT_SAFE_TO_REPEAT = auto()  # cause
    TOO_MANY_LOSSES = auto()  # loss_count, cause

    # A skipped run.
    TOLERANCE_EXCEEDED = auto()
    UPSTREAM_TIMEOUT = auto()  # the arguments of WAITING_FOR_UPSTREAMS
    PREVIOUS_RUN_ACTIVE = auto()  # run_id
    REPLACED_BY_NEXT_SLOT = auto()
    MISSED_TOO_LATE = auto()  # during_maintenance, tolerance_seconds
    MISSED_CATCH_UP_LIMIT = auto()  # during_maintenance, max_slots
    MISSED_SUPERSEDED = auto()  # during_maintenance
    NON_WORKING_DAY = auto()  # names, has_more
    SCHEDULE_DISABLED = auto()
    SCHEDULE_CHANGED = auto()
    SCHEDULE_DELETED = auto()
    SCHEDULE_SET_ASIDE = auto()
    PIPELINE_PAUSED = auto()  # note (optional)
    PIPELINE_DRAFT = auto()
    PIPELINE_ARCHIVED = auto()
    SLOT_NOT_DISPATCHED = auto()  # cause

    # A schedule that has an error.
    UPSTREAM_DELETED = auto()
    SCHEDULE_ERROR = auto()  # message
