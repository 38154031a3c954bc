"""Numbers with a decimal point or comma, thousands separators, currency symbols and accounting signs."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import lru_cache

from pipelines.engine.sql_text import quote_text
from pipelines.errors import AmbiguousInputError
from pipelines.formats.type_inference import version_numbers
from pipelines.formats.type_inference.converter import Converter, ValueGroup, build_match_sql

DECIMAL_MARKS = {"point": ".", "comma": ","}
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
GROUP_SEPARATORS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
MINUS = "\N{MINUS SIGN}"
CURRENCIES = "$€£¥₹"
# Monetary amounts have at most this scale; a larger one indicates a floating-point measurement.
MAX_DECIMAL_SCALE = 9

_SIMPLE_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?"
_EXPONENT = r"[eE](?:[-+]?\d\d?|[-+](?:[0-2]\d\d|30[0-7]))"
_INFINITY = r"[-+]?(?i:inf|infinity)"
_CURRENCY = f"[{SPACES}]?[{CURRENCIES}][{SPACES}]?"
_IP_ADDRESS = re.compile(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?!$)|$)){4}")
_GROUPED_CODE = re.compile(rf"\d{{3}}([{SPACES}]\d{{3}}){{2,}}|\d{{1,3}}(\.\d{{3}}){{2,}}")
_ANY_NUMBER = (
    rf"[-+({MINUS}]?({_CURRENCY}-?)?[\d.,{GROUP_SEPARATORS}]{{0,60}}\d({_EXPONENT})?({_CURRENCY})?[-)]?|{_INFINITY}"
)


def build_case_branches(text: str) -> tuple[str, str]:
    """Return two CASE branches that yield `number:` and traits, which are equal only for one format and length.

    The first is fast. The second also matches 15.01.2027, so it must follow the branches for dates.
    """
    lossy_marker = f"CASE WHEN {_build_round_trip_check(text)} THEN '' ELSE '!' END"
    return (
        f"""WHEN {build_match_sql(text, _SIMPLE_NUMBER)} AND length({text}) < 16 THEN concat(
            'number:', length({text}), '.', strpos({text}, '.'), {text} < '.', {text} LIKE '0%', {text} LIKE '-0%',
            {version_numbers.build_traits_sql(text)})""",
        rf"""WHEN {build_match_sql(text, _ANY_NUMBER)} THEN concat(
            'number:', {lossy_marker}, regexp_extract({text}, '^\D*0?'), regexp_replace({text}, '\d', '9', 'g'))""",
    )


def _build_round_trip_check(text: str) -> str:
    normalized = f"replace({text}, ',', '.')"
    round_trip, digits = f"try_cast({normalized} AS DOUBLE)::VARCHAR", f"ltrim({text}, '-+0.,')"
    # DuckDB formats 0.000012 with an exponent, whereas JavaScript does not.
    same_digits = f"regexp_replace({round_trip}, '^-|[.]|e-.*', '', 'g') = {digits}"
    return (
        f"CASE WHEN length({digits}) < 16 OR {round_trip} = {normalized} THEN true "
        f"ELSE {text} ILIKE '%e%' OR {same_digits} END"
    )


@dataclass(frozen=True)
class ParsedNumber:
    sign: str = ""
    integer_part: str = ""
    group_separator: str = ""
    fraction: str = ""
    exponent: str = ""
    sign_suffix: str = ""  # of a negative amount in accounting notation: (12.50) or 12.50-
    has_currency: bool = False


@lru_cache(maxsize=4096)
def parse_number(text: str, decimal_mark: str) -> ParsedNumber | None:
    if re.fullmatch(_INFINITY, text):
        return ParsedNumber(exponent="infinite")
    group_separators = GROUP_SEPARATORS + ".,".replace(decimal_mark, "")
    without_currency, currency_count = re.subn(_CURRENCY, "", text)
    match = re.fullmatch(
        rf"([-+({MINUS}]?)(\d*|[1-9]\d{{0,2}}([{group_separators}])\d{{3}}(?:\3\d{{3}})*|[1-9]\d?(,)(?:\d\d,)+\d{{3}})"
        rf"(?:[{decimal_mark}](\d+))?({_EXPONENT})?([-)]?)",
        without_currency,
    )
    if not match:
        return None
    sign, integer_part, group_separator, lakh_separator, fraction, exponent, sign_suffix = match.groups("")
    if lakh_separator == decimal_mark or ((sign_suffix or sign == "(") and sign + sign_suffix not in ("()", "-")):
        return None
    return ParsedNumber(
        sign,
        re.sub(r"\D", "", integer_part),
        group_separator or lakh_separator,
        fraction,
        exponent,
        sign_suffix,
        currency_count > 0,
    )


def find_possible_marks(groups: list[ValueGroup]) -> set[str]:
    return {decimal_mark for decimal_mark in ".," if all(parse_number(group.example, decimal_mark) for group in groups)}


def are_labels(groups: list[ValueGroup]) -> bool:
    """Return whether conversion would lose the leading zero of a code such as 01067, or a currency symbol."""
    return any(re.search(rf"^[^\d.,]?0\d|[{CURRENCIES}]", group.example) for group in groups)


def are_ip_addresses(groups: list[ValueGroup]) -> bool:
    return all(_IP_ADDRESS.fullmatch(group.example) for group in groups)


def may_be_grouped_codes(groups: list[ValueGroup]) -> bool:
    """Return whether all values have the same length and several groups, as 10.100.200 and 612 345 678 have."""
    return len({len(group.example) for group in groups}) == 1 and all(
        _GROUPED_CODE.fullmatch(group.example) for group in groups
    )


def choose_mark(name: str, groups: list[ValueGroup], other_marks: Collection[str], may_group_with_point: bool) -> str:
    """Return the decimal mark that matches more values. `other_marks` has those that other columns prove."""
    match_counts = {
        decimal_mark: sum(group.value_count for group in groups if parse_number(group.example, decimal_mark))
        for decimal_mark in ".,"
    }
    if match_counts["."] != match_counts[","]:
        return max(match_counts, key=match_counts.__getitem__)
    examples = [group.example for group in groups]
    examples_with_mark = [example for example in examples if re.search("[.,]", example)]
    if not examples_with_mark or not find_possible_marks(groups):
        return "."
    if len(other_marks) == 1:
        return next(iter(other_marks))
    example = examples_with_mark[0]
    if not any("," in example for example in examples_with_mark):
        # Whole numbers suggest grouped digits, as in 980 and 1.250, unless one shows that they are not grouped.
        is_grouped = may_group_with_point or examples != examples_with_mark
        if not is_grouped or any(re.search(r"\d{4}", example) for example in examples):
            return "."
    raise AmbiguousInputError(
        f"In column {name!r}, {example!r} could be a fraction or the whole number {re.sub('[.,]', '', example)}. "
        "Set `decimal` to point or comma.",
        [{"decimal": mark_name} for mark_name in DECIMAL_MARKS],
    )


def build_converter(
    groups: list[ValueGroup], decimal_mark: str, explicit_type: str | None, may_be_codes: bool
) -> Converter | None:
    """Return None if the values should remain text. With `explicit_type`, unparsable values are ignored."""
    parsed_numbers = [parse_number(group.example, decimal_mark) for group in groups]
    numbers = [number for number in parsed_numbers if number]
    is_lossy = any(group.traits.startswith("!") for group in groups)
    if not explicit_type and (None in parsed_numbers or (may_be_codes and _are_codes(numbers))):
        return None
    if (type_and_fraction := _choose_sql_type(numbers, explicit_type, is_lossy)) is None:
        return None
    sql_type, fraction = type_and_fraction
    group_separators = "".join(sorted({number.group_separator for number in numbers}))
    integer_part = r"\d+" if explicit_type else r"0|[1-9]\d*"
    if group_separators:
        integer_part += rf"|[1-9]\d{{0,2}}([{group_separators}]\d{{3}})+" + (
            r"|[1-9]\d?(,\d\d)+,\d{3}" if "," in group_separators else ""
        )
    quantifier = "?" if any(not number.integer_part for number in numbers) else ""
    body = f"({integer_part}){quantifier}" + fraction.replace("#", f"[{decimal_mark}]")
    if any(number.has_currency for number in numbers):
        body = f"({_CURRENCY}-?)?{body}({_CURRENCY})?"
    signs = "".join(sorted({number.sign for number in numbers} - {"-", "("}))
    pattern = f"[-{signs}]?{body}"
    if any(number.sign_suffix for number in numbers):
        pattern += rf"|\({body}\)|{body}-"
    if sql_type == "DOUBLE":
        pattern += f"|{_INFINITY}"
    description = ""
    if decimal_mark == ",":
        description = "a decimal comma"
    elif group_separators:
        description = f"{group_separators!r} as thousands separator"
    extra_condition = _build_round_trip_check if sql_type == "DOUBLE" and not explicit_type and not is_lossy else None
    return Converter(
        sql_type, pattern, _create_cast_builder(numbers, decimal_mark, sql_type), description, extra_condition
    )


def restrict_to_fractions(converter: Converter, groups: list[ValueGroup]) -> Converter:
    """If all values so far are like 1.250, reject others, so that `choose_mark` sees a later 980."""
    pattern = r"-?[1-9]\d{0,2}\.\d{3}"
    if groups and converter.sql_type != "BIGINT" and all(re.fullmatch(pattern, group.example) for group in groups):
        return replace(converter, pattern=pattern)
    return converter


def _are_codes(numbers: list[ParsedNumber]) -> bool:
    """Detect phone numbers such as +4930123, article numbers such as 12E3, and footnotes such as (2)."""
    if any(number.fraction or number.sign in ("-", MINUS) for number in numbers):
        return False
    are_all_infinite = all(number.exponent == "infinite" for number in numbers)
    return are_all_infinite or any(
        number.sign == "+" or number.sign_suffix or number.exponent[1:].isdigit() for number in numbers
    )


def _choose_sql_type(numbers: list[ParsedNumber], explicit_type: str | None, is_lossy: bool) -> tuple[str, str] | None:
    """Return a SQL type that preserves every digit, and the pattern of its fraction, with # for the decimal mark."""
    integer_digits = max((len(number.integer_part.lstrip("0")) for number in numbers), default=0)
    scale = max((len(number.fraction) for number in numbers), default=0)
    has_exponent = any(number.exponent for number in numbers)
    if explicit_type == "integer":
        return "BIGINT", "(#0+)?"
    if not (explicit_type or scale or has_exponent):
        return ("BIGINT", "") if all(int(number.integer_part) < 2**63 for number in numbers) else None
    if explicit_type == "float" or (
        not explicit_type and (has_exponent or (scale > MAX_DECIMAL_SCALE and not is_lossy))
    ):
        positional_numbers = (number for number in numbers if not number.exponent)
        too_long = any(
            len(number.integer_part) > 15 or len((number.integer_part + number.fraction).strip("0")) > 17
            for number in positional_numbers
        )
        return None if is_lossy and too_long and not explicit_type else ("DOUBLE", rf"(#\d+)?({_EXPONENT})?")
    if integer_digits + scale > 38 and not explicit_type:
        return None
    scale = min(scale, max(38 - integer_digits, 0))
    return f"DECIMAL({18 if integer_digits + scale <= 18 else 38}, {scale})", rf"(#\d{{1,{scale}}})?" if scale else ""


def _create_cast_builder(numbers: list[ParsedNumber], decimal_mark: str, sql_type: str) -> Callable[[str], str]:
    replacements = {number.group_separator: "" for number in numbers if number.group_separator}
    if decimal_mark == ",":
        replacements[","] = "."
    if any(number.sign == MINUS for number in numbers):
        replacements[MINUS] = "-"

    def build_cast_sql(text: str) -> str:
        if any(number.has_currency for number in numbers):
            text = f"regexp_replace({text}, '{_CURRENCY}', '')"
        if any(number.sign_suffix for number in numbers):
            text = rf"regexp_replace({text}, '^\(?(.*)[-)]$', '-\1')"
        for old, new in replacements.items():
            text = f"replace({text}, {quote_text(old)}, '{new}')"
        return f"try_cast({text} AS {sql_type})"

    return build_cast_sql
