"""Text formatting shared by run reasons and schedule descriptions."""

from collections.abc import Sequence

MAX_LISTED_NAMES = 6


def join_names(names: Sequence[str], conjunction: str = "and") -> str:
    """Return `a, b and c`. Beyond `MAX_LISTED_NAMES`, the remaining names are replaced by their count."""
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1:,} others"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)
