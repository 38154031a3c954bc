"""Small pieces of English that descriptions and previews share."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date

from schedules.timing.fields import MONTHS
from schedules.timing.zones import DAY, to_date


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def ranges(values: Sequence[int], name: Callable[[int], str] = str) -> list[str]:
    """The names of ascending values, with four or more in a row shortened to `first to last`."""
    runs: list[list[int]] = []
    for value in values:
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    words: list[str] = []
    for run in runs:
        words += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 3 else map(name, run)
    return words


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def format_quantity(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"


def every(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def month_name(month: int) -> str:
    return MONTHS[month - 1]


def long_date(day: date) -> str:
    return f"{day.day} {month_name(day.month)} {day.year}"


def time_of_day(wall: int) -> str:
    minutes, second = divmod(wall % DAY, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")


def date_and_time(wall: int) -> str:
    return f"{long_date(to_date(wall // DAY))} at {time_of_day(wall)}"
