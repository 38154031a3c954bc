from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import timezone

from pipebeat.accounts import tokens
from pipebeat.accounts.models import Token
from pipebeat.web.administration.lookups import posted
from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import page_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError, PipebeatError
from pipelines.models import Pipeline

MOST_SUGGESTED = 500


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it, such as “Deploy job”.")
    days = forms.TypedChoiceField(
        label="Expires",
        choices=[(7, "In 7 days"), (30, "In 30 days"), (90, "In 90 days"), (365, "In a year"), (0, "Never")],
        coerce=int,
        initial=90,
    )
    pipeline = forms.CharField(
        label="Only trigger this pipeline",
        required=False,
        widget=forms.TextInput({"list": "pipeline-names", "placeholder": "project/pipeline", "autocomplete": "off"}),
        help_text="For a webhook. Left empty, the token may do all that you may.",
    )


@page_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    found = paginate_request(request, Token.objects.filter_visible(actor).select_related("user", "pipeline__project"))
    subtitle = "A token lets a program call the API as you."
    if actor.is_administrator:
        subtitle += " As an Administrator you see everyone's."
    return render_page(request, "administration/tokens.html", title="API tokens", subtitle=subtitle, tokens=found)


@page_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    assert actor.user
    form = TokenForm(posted(request))
    if form.is_valid():
        with collect_form_errors(form):
            days, only = form.cleaned_data["days"], _pipeline(actor, form.cleaned_data["pipeline"])
            expires_at = timezone.now() + timedelta(days=days) if days else None
            token, secret = tokens.create_token(actor, actor.user, form.cleaned_data["name"], expires_at, only)
            # Not by a redirect, which would have to keep the secret in a cookie or the database meanwhile.
            context: dict[str, Any] = {"token": token, "secret": secret, "address": settings.PIPEBEAT_URL}
            response = render_page(request, "administration/token_made.html", title="Your new token", **context)
            response["HX-Trigger"] = "changed"
            return response
    runnable = Pipeline.objects.filter_visible(actor, Role.OPERATOR).filter(archived=False)
    names = runnable.order_by("project__name", "name").values_list("project__name", "name")[:MOST_SUGGESTED]
    return render_page(
        request, "administration/token.html", title="New Token", form=form, names=names, submit_label="Create token"
    )


def _pipeline(actor: Actor, name: str) -> Pipeline | None:
    try:
        return Pipeline.objects.get_by_full_name(actor, name, Role.OPERATOR) if name else None
    except PipebeatError as error:
        raise InvalidInputError(str(error), "pipeline") from None


@page_view
def revoke(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    token = Token.objects.get_for(actor, pk)
    if request.method == "POST":
        tokens.revoke_token(actor, token)
        return redirect_on_success(request, f"Revoked {token}.", fallback_url=reverse("tokens"))
    return render_confirmation(
        request, f"Revoke {token}?", "Whatever uses it is refused from now on. This cannot be undone.", "Revoke"
    )
