from datetime import date, timedelta
from typing import Any

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST
from schedules.selectors.calendars import build_calendar_definition

from pipebeat.web.administration.calendar_form import CalendarForm
from pipebeat.web.administration.lookups import posted, row_of, unused_name
from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import administrator_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from schedules.models import BusinessCalendar
from schedules.services.calendars import delete_calendar, save_calendar
from schedules.timing.calendars import WEEKDAYS, Calendar


def unusual_days(calendar: Calendar) -> list[tuple[date, str]]:
    """The holidays of the coming year with their names, also those on a weekend, and its extra working days."""
    today = timezone.localdate()
    days = (today + timedelta(days=number) for number in range(366))
    reasons = ((day, calendar.get_non_working_reason(day)) for day in days)
    ordinary = [name if number in calendar.weekend else "" for number, name in enumerate(WEEKDAYS)]
    return [(day, reason) for day, reason in reasons if reason != ordinary[day.weekday()]]


@administrator_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    found = paginate_request(
        request, BusinessCalendar.objects.annotate(schedule_count=Count("schedules")), "name", size=12
    )
    found.rows = [
        (calendar, build_calendar_definition(calendar).summary, unusual_days(calendar.days)[:5]) for calendar in found
    ]
    subtitle = "Which days are working days. The schedules of every project may use them."
    return render_page(request, "administration/calendars.html", title="Calendars", subtitle=subtitle, calendars=found)


@administrator_view
def edit(request: HttpRequest, actor: Actor, pk: int | None = None) -> HttpResponse:
    stored = None if pk is None else row_of(BusinessCalendar, pk)
    form = CalendarForm(posted(request), build_calendar_definition(stored) if stored else None)
    if form.is_valid():
        with collect_form_errors(form):
            if not stored:
                unused_name(BusinessCalendar, form.cleaned_data["name"])
            return redirect_on_success(
                request, f"Saved {save_calendar(actor, form.definition(), stored)}.", reverse("calendars")
            )
    title = f"Edit {stored}" if stored else "New Calendar"
    return render_page(request, "administration/calendar.html", title=title, form=form, is_wide=True)


@require_POST
@administrator_view
def preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """The coming days off for the form as it stands, and the regions of a country that was just chosen."""
    data = request.POST.copy()
    data["name"] = "this calendar"
    context: dict[str, Any] = {"has_new_country": data.get("country") != data.get("regions_of")}
    if context["has_new_country"]:
        data["subdivision"] = ""
    context["form"] = form = CalendarForm(data)
    try:
        context["days"] = unusual_days(form.definition().days) if form.is_valid() else []
    except InvalidInputError as error:
        context["problem"] = str(error)
    return render(request, "administration/calendar_preview.html", context)


@administrator_view
def delete(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    calendar = row_of(BusinessCalendar, pk)
    if request.method == "POST":
        delete_calendar(actor, calendar)
        return redirect_on_success(request, f"Deleted {calendar}.", reverse("calendars"))
    return render_confirmation(
        request, f"Delete {calendar}?", "A calendar can be deleted once no schedule uses it.", "Delete"
    )
