"""Alert bodies. The first paragraph is delivered. The rest may quote row values, so it is shown only in the inbox."""

from dataclasses import replace

from django.conf import settings

from executions.models import Alert
from executions.reasons import Reason
from pipelines.step_ids import StepOptions, parse_steps

_PARAGRAPH_SEPARATOR = "\n\n"
# The arguments of a reason that hold the text of an error. Pipebeat itself words all others.
_ERROR_ARGUMENTS = ("message", "text")
_STEP_TYPES_BY_FAILURE = {
    "the source could not be read": ("read_file", "read_database", "read_http"),
    "the destination could not be written": ("write_file", "write_database"),
    "the tables could not be copied": ("ingest_tables",),
    "the message could not be sent": ("send_email", "webhook"),
    "the data did not pass the check": ("check",),
    "the data could not be converted": ("cast",),
    "its SQL raised an error": ("sql", "sql_script", "filter", "derive", "aggregate"),
    "its code raised an error": ("python",),
    "its program did not succeed": ("command",),
}


def build_body(summary: str, reason: Reason, definition: str | None = None) -> str:
    """`summary` contains no row value. `definition` is the JSON of the version that ran, if any."""
    public_reason = _remove_error_texts(reason, definition)
    outgoing_text = " ".join(f"{summary} {public_reason}".split())
    return outgoing_text if public_reason == reason else f"{outgoing_text}{_PARAGRAPH_SEPARATOR}{reason}"


def build_outgoing_message(alert: Alert) -> str:
    paragraphs = alert.body.partition(_PARAGRAPH_SEPARATOR)[0], alert.event_summary, settings.PIPEBEAT_URL + alert.path
    return _PARAGRAPH_SEPARATOR.join(filter(None, paragraphs))


def _remove_error_texts(reason: Reason, definition: str | None) -> Reason:
    arguments = dict(reason.arguments)
    for name in () if arguments.get("is_free_of_rows") else arguments.keys() & _ERROR_ARGUMENTS:
        step_number = arguments.get("step_number")
        if step_number and definition:
            arguments[name] = _describe_failure(parse_steps(definition)[step_number - 1][1])
        else:
            arguments[name] = "The details are on the run's page."
    return replace(reason, arguments=arguments, cause=reason.cause and _remove_error_texts(reason.cause, definition))


def _describe_failure(step: StepOptions) -> str:
    """Derive the kind of failure from the step's definition alone."""
    failures = (failure for failure, step_types in _STEP_TYPES_BY_FAILURE.items() if step["type"] in step_types)
    failure = next(failures, f"the {step['type']} step reported an error")
    return f"{failure}. It uses the connection {step['connection']}." if "connection" in step else f"{failure}."
