from datetime import date, datetime, time, timedelta

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from pipebeat.accounts.audit_log import INTERFACE_LABELS, list_audit_entries
from pipebeat.web.forms import MAX_SEARCH_LENGTH, BoundedDateField
from pipebeat.web.pages import page_view, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor, Role
from pipelines.models import AuditEntry, Project


class FilterForm(forms.Form):
    q = forms.CharField(
        label="Search",
        required=False,
        max_length=MAX_SEARCH_LENGTH,
        widget=forms.SearchInput({"placeholder": "Search changes"}),
    )
    who = forms.CharField(required=False, max_length=150, widget=forms.TextInput({"placeholder": "Who", "size": 10}))
    via = forms.ChoiceField(label="Route", required=False, choices=[("", "Any route"), *INTERFACE_LABELS.items()])
    first = BoundedDateField(label="From", required=False)
    last = BoundedDateField(label="To", required=False)


@page_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = FilterForm(request.GET)
    owned = Project.objects.filter_visible(actor, Role.OWNER).only("name")
    form.fields["project"] = forms.ModelChoiceField(owned, required=False, empty_label="Any project")
    entries = AuditEntry.objects.none()
    if form.is_valid():
        asked = form.cleaned_data
        entries = list_audit_entries(
            actor,
            project=asked["project"],
            who=asked["who"],
            via=asked["via"],
            text=asked["q"],
            since=asked["first"] and _start_of(asked["first"]),
            before=asked["last"] and _start_of(asked["last"] + timedelta(days=1)),
        )
    found = paginate_request(request, entries)
    found.rows = [(entry, INTERFACE_LABELS.get(entry.via, entry.via)) for entry in found]
    subtitle = "Who changed what, and when." if actor.is_administrator else "Who changed what in the projects you own."
    return render_page(
        request, "administration/audit.html", title="Audit log", subtitle=subtitle, entries=found, filter=form
    )


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time(), timezone.get_current_timezone())
