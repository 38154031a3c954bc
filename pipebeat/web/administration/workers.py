from uuid import UUID

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from executions.models import Node
from executions.selectors import fleet_status
from executions.services import fleet
from pipebeat.web.administration.lookups import posted
from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import administrator_view, redirect_on_success, render_confirmation, render_page
from pipelines.access import Actor


class WorkerForm(forms.Form):
    concurrency = forms.IntegerField(
        label="Processes", min_value=1, max_value=fleet.MAX_CONCURRENCY, help_text="How many runs it takes at once."
    )
    queues = forms.CharField(help_text="With commas between them. Both changes last until the worker restarts.")

    def clean_queues(self) -> list[str]:
        return [name.strip() for name in self.cleaned_data["queues"].split(",") if name.strip()]


@administrator_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    members = sorted(fleet_status.list_nodes(actor), key=lambda member: not member.alive)
    workers = [member for member in members if member.node.kind == Node.Kind.WORKER]
    beats = [member for member in members if member.node.kind == Node.Kind.BEAT]
    alive = [member for member in workers if member.alive]
    queues = fleet_status.list_queues(actor)
    figures = {
        "Workers alive": len(alive),
        "Busy processes": sum(len(member.runs) for member in alive),
        "Free processes": sum(member.free for member in alive if member.node.state == Node.State.ACTIVE),
        "Runs waiting": sum(queue.depth for queue in queues),
    }
    return render_page(
        request,
        "administration/workers.html",
        title="Workers",
        workers=workers,
        beats=beats,
        queues=queues,
        figures=figures,
        has_beat=any(member.alive for member in beats),
        in_maintenance=fleet_status.is_in_maintenance(),
    )


@administrator_view
def change(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    worker = fleet_status.get_live_worker(actor, str(pk))
    form = WorkerForm(posted(request), initial={"concurrency": worker.concurrency, "queues": ", ".join(worker.queues)})
    if form.is_valid():
        with collect_form_errors(form), transaction.atomic():
            if form.cleaned_data["concurrency"] != worker.concurrency:
                fleet.resize_worker(actor, worker, form.cleaned_data["concurrency"])
            if form.cleaned_data["queues"] != worker.queues:
                fleet.set_queues(actor, worker, form.cleaned_data["queues"])
            return redirect_on_success(request, f"Changed {worker}.", reverse("workers"))
    return render_page(request, "web/dialog.html", title=f"Change {worker}", form=form)


@require_POST
@administrator_view
def drain(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    fleet.drain_worker(actor, worker := fleet_status.get_live_worker(actor, str(pk)))
    return redirect_on_success(request, f"{worker} finishes its runs and takes no more.", reverse("workers"))


@require_POST
@administrator_view
def resume(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    fleet.resume_worker(actor, worker := fleet_status.get_live_worker(actor, str(pk)))
    return redirect_on_success(request, f"{worker} takes runs again.", reverse("workers"))


@administrator_view
def shut_down(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    worker = fleet_status.get_live_worker(actor, str(pk))
    if request.method == "POST":
        fleet.shut_down_worker(actor, worker)
        return redirect_on_success(request, f"{worker} exits when its runs have finished.", reverse("workers"))
    text = (
        "It finishes its runs and exits. This page cannot start it again, but whatever supervises it may: "
        "pipebeat up, systemd or Docker. To keep it idle instead, drain it."
    )
    return render_confirmation(request, f"Shut down {worker}?", text, "Shut down")


@administrator_view
def pause_scheduling(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        fleet.set_maintenance(actor, True)
        return redirect_on_success(request, url=reverse("workers"))
    text = (
        "No schedule of any project fires until you resume. Running runs finish, and runs by hand still start. "
        "Afterwards, schedules catch up as they do after an outage."
    )
    return render_confirmation(request, "Pause all scheduling?", text, "Pause scheduling")


@require_POST
@administrator_view
def resume_scheduling(request: HttpRequest, actor: Actor) -> HttpResponse:
    fleet.set_maintenance(actor, False)
    return redirect_on_success(request, "Schedules fire again.", reverse("workers"))
