"""`${...}` placeholders in step options: a source, shifts and a format, as in `${date | -1 month | %Y-%m}`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Protocol

from dateutil.relativedelta import relativedelta

from pipelines.errors import InvalidInputError, StepError

SOURCE_TYPES = {"run_id": "integer", "date": "date", "scheduled_for": "time", "window_start": "time"}

_PLACEHOLDER_PATTERN = re.compile(r"\$\$\{|\$\{(?P<expression>[^}]*)(?P<end>\}?)")
_SHIFT_PATTERN = re.compile(r"([+-]) ?(\d{1,6}) ?(second|minute|hour|day|week|month|quarter|year)s?")
_BOUNDARY_PATTERN = re.compile(r"(start|end) of (?:the )?(hour|day|week|month|quarter|year)")
_FORMAT_PATTERN = re.compile(r"(?:[^%]|%-?[aAbBdfGHIjmMpsSuUVwWyYzZFT%])+")
_TIME_UNITS = ("second", "minute", "hour")

_SQL_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
      | (?P<typed>\b(?:date|time|timestamp|timestamptz|interval|zone)\s*)?
        (?P<quoted>\bE'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|"[^"]*"|`[^`]*`)
      | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<body>.*?)(?P=tag)
      | (?P<bare>\$?\$\{[^}]*\}?)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


class PlaceholderError(InvalidInputError, StepError):
    """Usually raised when a definition is saved, but some values can be validated only at run time."""


class WindowProvider(Protocol):
    def get_window_start(self) -> datetime: ...


class PlaceholderContext(Protocol):
    """The run values that placeholders resolve to. `StepContext` implements it."""

    @property
    def host(self) -> WindowProvider: ...
    @property
    def run_id(self) -> int: ...
    @property
    def params(self) -> Mapping[str, Any]: ...
    @property
    def scheduled_for(self) -> datetime: ...
    @property
    def date(self) -> date: ...


@dataclass(frozen=True)
class _SlotContext:
    """Sample values for a slot that has no run."""

    scheduled_for: datetime
    date: date
    run_id: int = 1
    params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def host(self) -> WindowProvider:
        return self

    def get_window_start(self) -> datetime:
        return self.scheduled_for


@dataclass(frozen=True)
class Placeholder:
    text: str
    source: str
    operations: tuple[Callable[[Any], Any], ...]
    requires_time: bool
    format: str | None

    @property
    def parameter(self) -> str | None:
        return self.source.removeprefix("params.") if self.source.startswith("params.") else None

    def check(self, parameter_types: Mapping[str, str]) -> None:
        source_type = SOURCE_TYPES.get(self.source) or parameter_types.get(self.parameter or "")
        if source_type is None:
            hint = f"The parameters are: {', '.join(parameter_types)}." if parameter_types else "It declares none."
            raise PlaceholderError(f"{self.text}: the pipeline has no parameter {self.parameter!r}. {hint}")
        if (self.operations or self.format) and source_type not in ("date", "time"):
            raise PlaceholderError(f"{self.text}: only dates and times can be shifted or formatted.")
        if self.requires_time and source_type != "time":
            raise PlaceholderError(f"{self.text}: a date has no time of day. Start from scheduled_for instead.")

    def resolve(self, ctx: PlaceholderContext) -> Any:
        if self.parameter is not None:
            if self.parameter not in ctx.params:
                self.check(dict.fromkeys(ctx.params, ""))
            value = ctx.params[self.parameter]
        elif self.source == "window_start":
            value = ctx.host.get_window_start().astimezone(ctx.scheduled_for.tzinfo)
        else:
            value = getattr(ctx, self.source)
        if value is None:
            return None
        try:
            for operation in self.operations:
                value = operation(value)
        except (OverflowError, ValueError):
            raise PlaceholderError(f"{self.text} falls outside the years 1 to 9999.") from None
        return value.strftime(self.format) if self.format else value


def _shift_value(amount: int, unit: str, value: Any) -> Any:
    """Add `amount` units. Hours and shorter units add elapsed time; days and longer preserve the wall-clock time."""
    if unit in _TIME_UNITS:
        return (value.astimezone(UTC) + timedelta(**{f"{unit}s": amount})).astimezone(value.tzinfo)
    months, days = {"day": (0, 1), "week": (0, 7), "month": (1, 0), "quarter": (3, 0), "year": (12, 0)}[unit]
    return _skip_dst_gap(value + relativedelta(months=months * amount, days=days * amount))


def _get_period_start(unit: str, value: Any) -> Any:
    if unit == "hour":
        return value.replace(minute=0, second=0, microsecond=0)
    if isinstance(value, datetime):
        value = value.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if unit == "week":
        value -= timedelta(days=value.weekday())
    elif unit != "day":
        months = {"month": 1, "quarter": 3, "year": 12}[unit]
        value = value.replace(month=value.month - (value.month - 1) % months, day=1)
    return _skip_dst_gap(value)


def _get_period_end(unit: str, value: Any) -> Any:
    next_start = _get_period_start(unit, _shift_value(1, unit, _get_period_start(unit, value)))
    if isinstance(value, datetime):
        return (next_start.astimezone(UTC) - timedelta(microseconds=1)).astimezone(value.tzinfo)
    return next_start - timedelta(days=1)


def _skip_dst_gap(value: Any) -> Any:
    """Move a nonexistent wall-clock time forward, out of the DST gap."""
    return value.astimezone(UTC).astimezone(value.tzinfo) if isinstance(value, datetime) else value


@lru_cache(maxsize=1024)
def parse_placeholder(expression: str) -> Placeholder:
    text = "${" + expression + "}"
    source, *segments = (segment.strip() for segment in expression.split("|"))
    if source not in SOURCE_TYPES and not re.fullmatch(r"params\.\w+", source):
        raise PlaceholderError(
            f"{text} is not a placeholder. Use {', '.join(SOURCE_TYPES)} or params.NAME. Shifts follow a '|', "
            f"as in ${{date | -1 day}}. For the literal text, write ${text}."
        )
    pattern = segments.pop() if segments and "%" in segments[-1] else None
    if pattern and not _FORMAT_PATTERN.fullmatch(pattern):
        raise PlaceholderError(f"{text}: {pattern!r} is not a date format. An example is %Y-%m-%d %H:%M:%S.")
    operations: list[Callable[[Any], Any]] = []
    requires_time = False
    for segment in segments:
        normalized = " ".join(segment.lower().split())
        if shift := _SHIFT_PATTERN.fullmatch(normalized):
            operations.append(partial(_shift_value, int(shift[1] + shift[2]), shift[3]))
            requires_time |= shift[3] in _TIME_UNITS
        elif boundary := _BOUNDARY_PATTERN.fullmatch(normalized):
            operations.append(partial(_get_period_start if boundary[1] == "start" else _get_period_end, boundary[2]))
            requires_time |= boundary[2] in _TIME_UNITS
        elif normalized == "utc":
            operations.append(lambda value: value.astimezone(UTC))
            requires_time = True
        else:
            raise PlaceholderError(
                f"{text}: cannot read {segment!r}. Write a shift such as '-1 month' or '+2 days', 'start of month', "
                "'end of week', 'utc' or, last, a format such as %Y-%m-%d."
            )
    return Placeholder(text, source, tuple(operations), requires_time, pattern)


def _substitute_text(text: str, replace: Callable[[Placeholder], str]) -> str:
    def replace_match(match: re.Match[str]) -> str:
        if match["expression"] is None:
            return "${"
        if not match["end"]:
            raise PlaceholderError(f"{match[0][:40]!r} has no closing brace. For literal text, start it with $${{.")
        return replace(parse_placeholder(match["expression"]))

    return _PLACEHOLDER_PATTERN.sub(replace_match, text) if "${" in text else text


def _substitute_sql(sql: str, replace: Callable[[Placeholder, bool], str], escape: Callable[[str], str] = str) -> str:
    """The second argument of `replace` is true for a quoted placeholder, whose value must be bound as text."""

    def reject_placeholder(placeholder: Placeholder) -> str:
        raise PlaceholderError(
            f"In SQL, {placeholder.text} is a value of its own, so it cannot be part of a quoted text or name. "
            f"Write it without quotes, as in: day = {placeholder.text} or concat('from ', {placeholder.text})."
        )

    chunks, position = [], 0
    for token in _SQL_TOKEN.finditer(sql):
        if token["comment"] or "${" not in token[0]:
            continue
        chunks.append(escape(sql[position : token.start()]))
        position = token.end()
        quoted_placeholder = re.fullmatch(r"'\$\{([^}]*)\}'", token[0])
        if token["bare"]:
            chunks.append(_substitute_text(token[0], lambda placeholder: replace(placeholder, False)))
        elif quoted_placeholder:
            chunks.append(replace(parse_placeholder(quoted_placeholder[1]), True))
        elif token["tag"]:
            chunks.append(escape(token["tag"] + _substitute_text(token["body"], reject_placeholder) + token["tag"]))
        else:
            chunks.append(escape(_substitute_text(token[0], reject_placeholder)))
    return "".join(chunks) + escape(sql[position:])


def find_placeholders(text: str, *, sql: bool = False) -> list[Placeholder]:
    """Return the placeholders in `text`. Raise `PlaceholderError` if one is malformed."""
    placeholders: list[Placeholder] = []

    def collect_placeholder(placeholder: Placeholder, _is_quoted: bool = False) -> str:
        placeholders.append(placeholder)
        return ""

    if sql:
        _substitute_sql(text, collect_placeholder)
    else:
        _substitute_text(text, collect_placeholder)
    return placeholders


def as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f")
    return value.isoformat() if isinstance(value, date) else str(value)


def resolve_expression(expression: str, ctx: PlaceholderContext) -> Any:
    return parse_placeholder(expression).resolve(ctx)


def fill_text(text: str, ctx: PlaceholderContext, escape: Callable[[str], str] = str) -> str:
    return _substitute_text(text, lambda placeholder: escape(as_text(placeholder.resolve(ctx))))


def fill_for_slot(text: str, slot: datetime) -> str:
    """Fill `text`, which must not reference parameters, with sample values for a run at `slot`."""
    return fill_text(text, _SlotContext(slot, slot.date()))


def bind_sql(
    sql: str, ctx: PlaceholderContext, marker: Callable[[str], str], escape: Callable[[str], str] = str
) -> tuple[str, dict[str, Any]]:
    values: dict[str, Any] = {}

    def bind_placeholder(placeholder: Placeholder, is_quoted: bool) -> str:
        name, value = f"p{len(values)}", placeholder.resolve(ctx)
        values[name] = as_text(value) if is_quoted and value is not None else value
        return marker(name)

    return _substitute_sql(sql, bind_placeholder, escape), values
