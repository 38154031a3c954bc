"""Iterates over the text values of a step's options."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache

from pydantic import BaseModel

from pipelines.fields import get_field_formats
from pipelines.steps.placeholders import Placeholder, find_placeholders


def iter_texts(value: object, option: str = "", formats: set[str] | None = None) -> Iterator[tuple[str, str, set[str]]]:
    """Yield each string in `value`, between the top-level option that holds it and the formats of its field."""
    if isinstance(value, str):
        yield option, value, formats or set()
    elif isinstance(value, BaseModel):
        for name, alias, value_formats, key_formats in _get_field_formats(type(value)):
            if field_value := getattr(value, name):
                yield from iter_texts(field_value, option or alias, value_formats)
                if key_formats and isinstance(field_value, Mapping):
                    yield from iter_texts(list(field_value), option or alias, key_formats)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iter_texts(item, option, formats)


@cache
def _get_field_formats(model: type[BaseModel]) -> list[tuple[str, str, set[str], set[str]]]:
    """Return each field's name, its name in files, and the formats of its values and of its keys."""
    fields = model.model_fields.items()
    return [
        (name, field.alias or name, get_field_formats(field), get_field_formats(field, keys=True))
        for name, field in fields
    ]


def iter_placeholders(options: BaseModel, option_names: Collection[str] | None = None) -> Iterator[Placeholder]:
    """Yield the placeholders in `option_names`, by default in all options but `name` and `when`."""
    for option, text, formats in iter_texts(options):
        if option not in ("name", "when") if option_names is None else option in option_names:
            yield from find_placeholders(text, sql="sql" in formats)
