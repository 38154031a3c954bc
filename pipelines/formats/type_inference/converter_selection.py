"""Chooses the converter of each column from the groups of values observed in it."""

from collections.abc import Mapping

from pipelines.errors import AmbiguousInputError
from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import RawColumn, RawTable
from pipelines.formats.type_inference import dates, numbers, version_numbers
from pipelines.formats.type_inference.converter import Converter, ValueGroup

NUMBER_TYPES = ("integer", "decimal", "float")
DATE_TYPES = ("date", "timestamp")

BOOLEAN = Converter("BOOLEAN", "(?i:true|false)", lambda text: f"lower({text}) = 'true'")
EXPLICIT_BOOLEAN = Converter(
    "BOOLEAN", "(?i:true|false|yes|no|[tfyn01])", lambda text: f"lower(left({text}, 1)) IN ('t', 'y', '1')"
)


def choose_converters(
    raw_table: RawTable,
    groups_by_column: Mapping[int, list[ValueGroup]],
    explicit_types: Mapping[int, str],
    options: ReadOptions,
) -> dict[int, Converter]:
    """Return the converters by column index. Columns that remain text are omitted."""
    non_missing_groups = {
        index: [group for group in groups if group.category != "missing"] for index, groups in groups_by_column.items()
    }
    proven_marks: set[str] = set()
    proven_date_orders: set[str] = set()
    for index, groups in non_missing_groups.items():
        if {group.category for group in groups} == {"number"} and not raw_table.columns[index].decimal_mark:
            candidate_marks = numbers.find_possible_marks(groups)
            if len(candidate_marks) == 1 and not (
                numbers.are_ip_addresses(groups) or numbers.may_be_grouped_codes(groups)
            ):
                proven_marks |= candidate_marks
        proven_date_orders |= dates.find_proven_orders([group for group in groups if "." not in group.traits])

    has_decimal_comma = options.decimal == "comma" or "," in proven_marks

    def choose_converter(column: RawColumn, groups: list[ValueGroup], explicit_type: str | None) -> Converter | None:
        categories = {group.category for group in groups}
        if explicit_type is None and (
            not categories or (column.content_type == "string" and not _are_json_dates(categories, options))
        ):
            return None
        if explicit_type == "boolean" or (explicit_type is None and categories == {"boolean"}):
            return EXPLICIT_BOOLEAN if explicit_type else BOOLEAN
        if explicit_type in NUMBER_TYPES or (explicit_type is None and categories == {"number"}):
            groups = [group for group in groups if group.category == "number"]
            if explicit_type is None and _are_identifiers(column, groups, has_decimal_comma):
                return None
            if column.decimal_mark and not (explicit_type or options.decimal):
                # The format fixes the mark of numbers, but not that of a text such as "1,250" among them.
                comma_groups = [group for group in groups if "," in group.example]
                if comma_groups and "," in numbers.find_possible_marks(comma_groups):
                    return None
            mark = column.decimal_mark or numbers.DECIMAL_MARKS.get(options.decimal or "")
            if mark is None:
                mark = numbers.choose_mark(column.name, groups, proven_marks, raw_table.may_group_with_point)
                if mark == "," and "." in proven_marks and raw_table.prefers_decimal_point and not explicit_type:
                    return None  # if another column has 1.5, "1,2" is a list
            converter = numbers.build_converter(groups, mark, explicit_type, may_be_codes=column.decimal_mark is None)
            if converter and not (column.decimal_mark or options.decimal or proven_marks):
                converter = numbers.restrict_to_fractions(converter, groups)
            is_definitely_numeric = explicit_type or column.decimal_mark or mark == ","
            return (
                converter
                if is_definitely_numeric
                else version_numbers.exclude_version_numbers(column.name, groups, converter)
            )
        if explicit_type in DATE_TYPES or categories <= dates.DATE_PATTERNS.keys():
            groups = [group for group in groups if group.category in dates.DATE_PATTERNS]
            return dates.build_converter(
                groups, options.date_order or dates.choose_order(column.name, groups, proven_date_orders), explicit_type
            )
        return None

    converters = {
        index: choose_converter(raw_table.columns[index], groups, explicit_types.get(index))
        for index, groups in non_missing_groups.items()
    }
    return {index: converter for index, converter in converters.items() if converter}


def _are_identifiers(column: RawColumn, groups: list[ValueGroup], has_decimal_comma: bool) -> bool:
    if numbers.are_labels(groups) or numbers.are_ip_addresses(groups) or version_numbers.is_phone(column.name, groups):
        return True
    # Beside decimal commas, only a first group of three digits still suggests a code.
    if numbers.may_be_grouped_codes(groups) and (groups[0].example[:3].isdigit() or not has_decimal_comma):
        raise AmbiguousInputError(
            f"In column {column.name!r}, {groups[0].example!r} could be a code or a number with thousands separators. "
            "Set the column to text or integer in `types`.",
            [{"types": {column.name: column_type}} for column_type in ("text", "integer")],
        )
    return False


def _are_json_dates(categories: set[str], options: ReadOptions) -> bool:
    return categories <= dates.DATE_PATTERNS.keys() and ("short" not in categories or options.date_order is not None)


def is_definitely_text(column: RawColumn, groups: list[ValueGroup], options: ReadOptions) -> bool:
    """Return whether the column remains text regardless of further values."""
    categories = {group.category for group in groups} - {"missing"}
    if column.content_type == "string":
        return not _are_json_dates(categories, options)
    if categories == {"number"}:
        number_groups = [group for group in groups if group.category == "number"]
        return not numbers.find_possible_marks(number_groups) or numbers.are_labels(number_groups)
    return categories != {"boolean"} and not categories <= dates.DATE_PATTERNS.keys()
