"""Turns pydantic's findings into one error that names the place and the cause."""

import difflib
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from pipelines.errors import InvalidInputError

T = TypeVar("T", bound=BaseModel)


def check_name(name: str, field: str = "") -> str:
    """Names become folders, parts of addresses and command-line arguments."""
    usable = all(character.isalnum() or character in " ._-" for character in name)
    if not (usable and name[:1].isalnum() and name == name.strip() and len(name.encode()) <= 100):
        raise InvalidInputError(
            f"{name[:110]!r} cannot be a name. Start with a letter or digit, and use at most 100 letters, digits, "
            "spaces, dots, dashes and underscores.",
            field,
        )
    return name


def check_text(text: str, field: str = "") -> str:
    if "\0" in text:
        raise InvalidInputError("Text cannot contain a NUL character.", field)
    return text


Name = Annotated[str, AfterValidator(check_name)]
Description = Annotated[str, Field(max_length=2000), AfterValidator(check_text)]


def prefix_error_field(place: object, error: InvalidInputError) -> InvalidInputError:
    """The same error, placed inside a larger whole."""
    return InvalidInputError(str(error), ".".join(part for part in (str(place), error.field) if part))


def validate_model(model: type[T], data: object) -> T:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise convert_validation_error(error, model) from None


def convert_validation_error(error: ValidationError, model: type[BaseModel], skip: int = 0) -> InvalidInputError:
    """`skip` is how many levels above the model the findings start."""
    # A misspelt option also makes the right one look missing, so the misspelling is named first.
    finding = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    finding["loc"] = finding["loc"][skip:]
    place = ".".join(map(str, finding["loc"]))
    last = str(finding["loc"][-1]) if finding["loc"] else ""
    cause = finding.get("ctx", {}).get("error")
    if isinstance(cause, InvalidInputError):
        return prefix_error_field(place, cause)
    if finding["type"] == "extra_forbidden":
        known = list(model.model_fields) if len(finding["loc"]) == 1 else []
        close = difflib.get_close_matches(last.lower(), known, 1)
        hint = f" Did you mean {close[0]!r}?" if close else f" The options are: {', '.join(known)}." if known else ""
        return InvalidInputError(f"There is no option {last!r}.{hint}", place)
    if finding["type"] == "missing":
        return InvalidInputError(f"{last!r} is required.", place)
    return InvalidInputError(f"{str(cause or finding['msg']).rstrip('.')}.", place)
