"""Times and lengths as pages write them."""

from datetime import datetime, timedelta

# static/web/pipebeat.js keeps these fresh in an open page, with the same units.
UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def absolute(local: datetime, now: datetime) -> str:
    year = "" if local.year == now.year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M}{f':{local:%S}' if local.second else ''}"


def relative(ahead: timedelta) -> str:
    seconds = ahead.total_seconds()
    for unit, size in UNITS:
        if count := int(abs(seconds) // size):
            return f"in {count} {unit}" if seconds > 0 else f"{count} {unit} ago"
    return "now"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    parts: list[str] = []
    left = int(seconds)
    for unit, size in UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {unit}")
    return " ".join(parts[:2])
