"""Expands the fields of a cron expression with croniter.

croniter accepts more than Pipebeat's syntax (`R`, `H`, steps larger than the field), and its errors name neither the
field nor the allowed values. Each term is therefore validated and normalized before croniter expands it.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from pipelines.errors import InvalidInputError

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
CRON_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]{1,9}))?", re.ASCII)


@dataclass(frozen=True, eq=False)
class CronField:
    name: str
    # The position in a croniter expression, which has the second and the year after the five standard fields.
    croniter_index: int
    min_value: int
    max_value: int
    value_names: tuple[str, ...] = ()
    # Subtracted from a value to get croniter's: Sunday is 1 in Quartz and 0 in croniter.
    croniter_offset: int = 0

    @property
    def size(self) -> int:
        return self.max_value - self.min_value + 1

    def build_error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(f"In the {self.name} field, {cause}", "cron")

    def parse_value(self, text: str) -> int:
        for value, name in enumerate(self.value_names, self.min_value):
            if text in (name[:3].upper(), name.upper()):
                return value
        # Standard cron also accepts 7 for Sunday.
        max_value = 7 if self is WEEKDAY else self.max_value
        allowed = f"{self.min_value}-{max_value}"
        if self.value_names:
            allowed += f" or {self.value_names[0][:3].upper()}-{self.value_names[-1][:3].upper()}"
        if not (text.isascii() and text.isdigit()):
            raise self.build_error(f"{text!r} is not allowed. Use {allowed}.")
        if not self.min_value <= int(text) <= max_value:
            raise self.build_error(f"{text} is out of range. Use {allowed}.")
        return int(text)


MINUTE = CronField("minute", 0, 0, 59)
HOUR = CronField("hour", 1, 0, 23)
MONTH_DAY = CronField("day-of-month", 2, 1, 31)
MONTH = CronField("month", 3, 1, 12, MONTHS)
WEEKDAY = CronField("day-of-week", 4, 0, 6, CRON_WEEKDAYS)
QUARTZ_WEEKDAY = CronField("Quartz day-of-week", 4, 1, 7, CRON_WEEKDAYS, croniter_offset=1)
SECOND = CronField("second", 5, 0, 59)
YEAR = CronField("year", 6, 1970, 2099)


@lru_cache(maxsize=4096)
def expand_field(field: CronField, text: str) -> tuple[int, ...]:
    """Return the ascending values of a comma-separated list of terms."""
    return tuple(sorted({value for term in text.split(",") for value in expand_term(field, term)}))


@lru_cache(maxsize=16_384)
def expand_term(field: CronField, text: str) -> tuple[int, ...]:
    """Return the values of `*`, one value or a range, with an optional step."""
    start, end, step = _parse_term(field, text)
    if field is WEEKDAY:
        # croniter reads 7 as 0, which would turn 0-7 into 0-0.
        start, end = start % 7, 6 if (start, end) == (0, 7) else end % 7
    if start == end:
        # croniter expands a range with equal bounds, such as 9-9, to the entire field.
        return (start,)
    if (start, end, step) == (field.min_value, field.max_value, 1):
        # croniter leaves an entire field unexpanded, as "*".
        return tuple(range(start, end + 1))
    if start > end:
        # croniter does not wrap years, and version 7 miscounts the step across the wrap.
        values = expand_term(field, f"{start}-{field.max_value}") + expand_term(field, f"{field.min_value}-{end}")
        return values[::step]
    return _expand_range(field, start, end, step)


def _parse_term(field: CronField, text: str) -> tuple[int, int, int]:
    """Validate a term, and return its start, end and step."""
    if not text:
        raise field.build_error("a comma has no value beside it.")
    if re.match(r"[RH]($|[(/])", text):
        raise field.build_error(f"{text[0]} (a random value) is not supported. Name a value, and set a jitter.")
    match = _TERM.fullmatch(text)
    if not match:
        raise field.build_error(f"{text!r} is not a value, a range such as 1-5 or a step such as */2.")
    step = int(match[3] or 1)
    if not step:
        raise field.build_error(f"the step in {text!r} must be at least 1.")
    if step > field.size:
        raise field.build_error(f"the step in {text!r} is more than {field.size}. Use a fixed interval instead.")
    if not match[1]:
        return field.min_value, field.max_value, step
    start = field.parse_value(match[1])
    if match[2]:
        return start, field.parse_value(match[2]), step
    return start, max(start, field.max_value) if match[3] else start, step


def _expand_range(field: CronField, start: int, end: int, step: int) -> tuple[int, ...]:
    """Expand a range in which `start < end`, in ascending order."""
    # Importing croniter starts a subprocess. Expressions with only single values and `*` avoid that cost.
    from croniter import croniter

    offset = field.croniter_offset
    expression = ["*"] * max(5, field.croniter_index + 1)
    expression[field.croniter_index] = f"{start - offset}-{end - offset}/{step}"
    values = croniter.expand(" ".join(expression))[0][field.croniter_index]
    return tuple(int(value) + offset for value in values)
