"""What the pages of this package share."""

from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.http import HttpRequest, QueryDict

from pipelines.errors import InvalidInputError, NotFoundError
from pipelines.validation import check_name

M = TypeVar("M", bound=Model)


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def row_of(model: type[M], pk: object) -> M:
    """For rows that belong to no project. The caller has checked who asks."""
    if found := model._default_manager.filter(pk=pk).first():
        return found
    raise NotFoundError(f"There is no such {model._meta.verbose_name}. It may have been removed.")


def unused_name(model: type[Any], name: str) -> str:
    """The functions that save by name would otherwise change the row that has it."""
    if model.objects.filter(name=check_name(name, "name")).exists():
        raise InvalidInputError(f"There is already a {model._meta.verbose_name} called {name!r}.", "name")
    return name


def active_users() -> QuerySet[User]:
    return User.objects.filter(is_active=True).order_by("username")
