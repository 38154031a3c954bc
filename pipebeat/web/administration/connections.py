from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST
from pydantic import SecretStr

from pipebeat.web.administration.lookups import posted, row_of, unused_name
from pipebeat.web.forms import get_search_text
from pipebeat.web.options import OptionsForm, format_help_html
from pipebeat.web.pages import administrator_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor
from pipelines.connectors.registry import CONNECTION_KINDS, get_connection_class
from pipelines.errors import InvalidInputError, UnavailableError
from pipelines.models import Project, StoredConnection
from pipelines.services import connections

SYMBOLS = {"s3": "cloud", "sftp": "folder_shared", "http": "language", "smtp": "mail", "apprise": "notifications"}
# The options that say where a connection leads.
PLACE = ("host", "database", "path", "bucket", "base_url")


class ConnectionForm(forms.Form):
    name = forms.CharField(help_text="Steps and schedules use it, so it cannot be changed later.")
    projects = forms.ModelMultipleChoiceField(Project.objects.all(), required=False)


def _kind(name: str) -> dict[str, str]:
    model = get_connection_class(name)
    about = format_help_html((model.__doc__ or "").partition("\n\n")[0])
    return {"name": name, "label": model.label, "about": about, "symbol": SYMBOLS.get(name, "database")}


@administrator_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    text = get_search_text(request)
    found = paginate_request(
        request, StoredConnection.objects.filter(name__icontains=text).prefetch_related("projects"), "name"
    )
    found.rows = [
        (stored, _kind(stored.kind), " / ".join(str(stored.options[key]) for key in PLACE if stored.options.get(key)))
        for stored in found
    ]
    subtitle = "The only way from a pipeline to a database, a server or a chat."
    template = "administration/connections.html"
    return render_page(
        request, template, title="Connections", subtitle=subtitle, connections=found, is_filtered=bool(text)
    )


@administrator_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    if kind := request.GET.get("kind"):
        return _edit(request, actor, kind, None)
    return render_page(
        request, "administration/connection_kinds.html", title="New Connection", kinds=map(_kind, CONNECTION_KINDS)
    )


@administrator_view
def change(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    stored = row_of(StoredConnection, pk)
    return _edit(request, actor, stored.kind, stored)


def _edit(request: HttpRequest, actor: Actor, kind: str, stored: StoredConnection | None) -> HttpResponse:
    model = get_connection_class(kind)
    form = ConnectionForm(posted(request), initial={"projects": stored.projects.all()} if stored else None)
    secrets = []
    if stored:
        del form.fields["name"]
        secrets = [name for name, value in connections.decrypt_connection(stored) if isinstance(value, SecretStr)]
    values = stored.options if stored else {}
    options = OptionsForm(model, posted(request), values=values, stored_secrets=secrets, prefix="option")
    if all([form.is_valid(), options.is_valid()]):
        try:
            name = stored.name if stored else unused_name(StoredConnection, form.cleaned_data["name"])
            saved = connections.save_connection(actor, name, kind, options.get_options(), form.cleaned_data["projects"])
        except InvalidInputError as error:
            if error.field == "name":
                form.add_error("name", str(error))
            else:
                options.add_input_error(error)
        else:
            if "test" not in request.POST:
                return redirect_on_success(request, f"Saved {saved}.", reverse("connections"))
            _test(request, actor, saved, "Saved. ")
            return redirect_on_success(request, url=reverse("connections"))
    title = f"Edit {stored}" if stored else f"New {model.label} Connection"
    ticked = set(map(str, form["projects"].value() or ()))
    projects = [(str(pk), name, str(pk) in ticked) for pk, name in Project.objects.values_list("pk", "name")]
    context: dict[str, Any] = {
        "form": form,
        "projects": projects,
        "options": options,
        "kind": _kind(kind),
        "wide": True,
    }
    return render_page(request, "administration/connection.html", title=title, **context)


@require_POST
@administrator_view
def test(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    _test(request, actor, row_of(StoredConnection, pk))
    return redirect_on_success(request, fallback_url=reverse("connections"))


def _test(request: HttpRequest, actor: Actor, stored: StoredConnection, preface: str = "") -> None:
    try:
        messages.success(
            request, f"{preface}The connection {stored} works. {connections.try_connection(actor, stored)}"
        )
    except UnavailableError as error:
        messages.error(request, f"{preface}The connection {stored} does not work. {error}")


@administrator_view
def delete(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    stored = row_of(StoredConnection, pk)
    if request.method == "POST":
        connections.delete_connection(actor, stored)
        return redirect_on_success(request, f"Deleted {stored}.", reverse("connections"))
    projects = list(stored.projects.all())
    used = "Steps and alerts that use it in these projects will fail:" if projects else "No project has it."
    return render_confirmation(request, f"Delete {stored}?", f"Its secrets go with it. {used}", "Delete", projects)
