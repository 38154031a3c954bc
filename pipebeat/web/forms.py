"""Between Django's forms and the errors of the functions behind them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q
from django.http import HttpRequest

from pipelines.errors import ConflictError, InvalidInputError
from pipelines.validation import check_text

MAX_SEARCH_LENGTH = 200


class BoundedDateField(forms.DateField):
    EARLIEST, LATEST = date(1970, 1, 1), date(2999, 12, 31)
    widget = forms.DateInput({"type": "date"}, "%Y-%m-%d")
    default_validators = [MinValueValidator(EARLIEST), MaxValueValidator(LATEST)]


@contextmanager
def collect_form_errors(form: forms.Form) -> Iterator[None]:
    """Ends the block at a refusal, and shows it on its field, or else above the form."""
    try:
        yield
    except (InvalidInputError, ConflictError) as error:
        field = getattr(error, "field", "")
        form.add_error(field if field in form.fields else None, str(error))


def get_search_text(request: HttpRequest) -> str:
    return check_text(request.GET.get("q", "").strip()[:MAX_SEARCH_LENGTH])


def build_name_filter(text: str, path: str = "") -> Q:
    """Pipelines by part of their name, of their project's, or of both as PROJECT/NAME."""
    project, slash, name = text.partition("/")
    in_project = Q(**{f"{path}project__name__icontains": project})
    in_name = Q(**{f"{path}name__icontains": name if slash else text})
    return in_project & in_name if slash else in_project | in_name
