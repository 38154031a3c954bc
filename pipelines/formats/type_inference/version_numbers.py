"""Distinguishes version and section numbers, where 1.10 differs from 1.1, from amounts, where they are equal.

Programs format amounts either with a fixed scale or without trailing zeros. A column that does neither remains text,
unless its name or a value indicates amounts. A column with mixed scales also remains text if its name indicates
version numbers, because 1.2 would be written as 1.20 next to 1.11. Without such a name, a column of small minor
numbers such as these two is ambiguous.
"""

import re
from dataclasses import replace
from itertools import permutations

from pipelines.errors import AmbiguousInputError
from pipelines.formats.type_inference.converter import Converter, ValueGroup, build_match_sql

_VERSION_NAME = re.compile(
    r"\b(version|ver|release|revision|section|chapter|clause|paragraph|article|artikel|wbs|sku|code|id|no|nr)$"
)
_AMOUNT_NAME = re.compile(r"price|amount|cost|total|balance|preis|betrag|prix|montant|precio|\b(fee|tax|eur|usd|gbp)\b")
_PHONE_NAME = re.compile(r"\b((tele)?phone|telefon|tel|fax)( number| no)?$")
# A possible version number: no sign, no thousands separator, and no leading zero after the point.
_VERSION_NUMBER = re.compile(r"\d+(\.(0|[1-9]\d*))?")
# A trailing zero. `.50` is excluded: it is far more often a half than a minor version 50 in a column without 10.
_TRAILING_ZERO = r"\d+\.([0-46-9]|\d\d+)0"
_SMALL_MINOR = r"\d\d?\.1?\d"


def build_traits_sql(text: str) -> str:
    """Return `concat` arguments that group plain numbers by the traits that `exclude_version_numbers` tests."""
    major_sql = f"CASE WHEN {build_match_sql(text, _SMALL_MINOR)} THEN concat('v', split_part({text}, '.', 1)) END"
    return f"contains({text}, '.0'), {build_match_sql(text, _TRAILING_ZERO)}, {major_sql}"


def _split_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()


def is_phone(name: str, groups: list[ValueGroup]) -> bool:
    """Return whether the spaces or dots in a value such as 612 345 678 belong to a phone number."""
    return bool(_PHONE_NAME.search(_split_words(name))) and not all(group.example.isdigit() for group in groups)


def exclude_version_numbers(name: str, groups: list[ValueGroup], converter: Converter | None) -> Converter | None:
    """Return None for version numbers. If later values could reveal them, return a converter that rejects those."""
    examples = [group.example for group in groups]
    words = _split_words(name)
    if (
        converter is None
        or not converter.sql_type.startswith("DECIMAL")
        or not all(map(_VERSION_NUMBER.fullmatch, examples))
    ):
        return converter
    has_version_name = _VERSION_NAME.search(words)
    if not has_version_name and _AMOUNT_NAME.search(words):
        return converter
    scales = {len(example.partition(".")[2]) for example in examples} - {0}
    if has_version_name or any(re.fullmatch(_TRAILING_ZERO, example) for example in examples):
        if len(scales) > 1:
            return None
        return replace(converter, extra_condition=lambda text: build_match_sql(text, rf"\d+(\.\d{{{max(scales)}}})?"))
    if len(scales) > 1:
        _reject_small_minors(name, [example for example in examples if "." in example])
        description = f"{max(scales)} decimal places in every value, as amounts. For versions, set text in `types`"
        converter = replace(converter, description=description)
    return (
        converter
        if scales == {1}
        else replace(converter, extra_condition=lambda text: f"NOT {build_match_sql(text, _TRAILING_ZERO)}")
    )


def _reject_small_minors(name: str, examples: list[str]) -> None:
    """Reject 1.2 beside 1.11 if no minor number exceeds 19. Amounts are spread over all fractions."""
    if all(re.fullmatch(_SMALL_MINOR, example) for example in examples):
        for short, long in permutations(examples, 2):
            if len(short) < len(long) and short.partition(".")[0] == long.partition(".")[0]:
                raise AmbiguousInputError(
                    f"In column {name!r}, {short!r} and {long!r} could be version numbers, or amounts of which the "
                    f"first equals {short}0. Set the column to text or decimal in `types`.",
                    [{"types": {name: column_type}} for column_type in ("text", "decimal")],
                )
