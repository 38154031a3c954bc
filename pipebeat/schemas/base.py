from pydantic import BaseModel, ConfigDict


class Output(BaseModel):
    """A field's docstring describes it in the API's schema. Build one with its `of`."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True, defer_build=True)

    @classmethod
    def collect_fields(cls, row: object, **given: object) -> dict[str, object]:
        """The values given, and the row's attribute of the same name for every other field."""
        return {name: given[name] if name in given else getattr(row, name) for name in cls.model_fields}
