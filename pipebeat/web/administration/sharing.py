from django import forms
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.administration.lookups import active_users, posted
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_confirmation, render_page
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError
from pipelines.models import Project
from pipelines.services import projects

MEANINGS = {
    Role.VIEWER: "Sees pipelines, schedules, runs, logs and files.",
    Role.OPERATOR: "Also runs, cancels, pauses and schedules.",
    Role.EDITOR: "Also changes pipelines and files.",
    Role.OWNER: "Also shares, hands over and deletes.",
}


class ShareForm(forms.Form):
    user = forms.ModelChoiceField(User.objects.all(), label="Person", empty_label="Choose a person")
    role = forms.TypedChoiceField(choices=Role.choices[:-1], coerce=lambda value: Role(int(value)))


@page_view
def listing(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project = Project.objects.select_related("owner").get_for(actor, Role.OWNER, pk=pk)
    others = active_users().exclude(pk=project.owner_id).exclude(memberships__project=project)
    return render_page(
        request,
        "administration/sharing.html",
        title=f"Share {project}",
        subtitle="A project is private to its owner, the people below and Administrators.",
        breadcrumbs=[("Projects", reverse("projects")), (project.name, reverse("project", args=[pk]))],
        project=project,
        members=project.memberships.select_related("user").order_by("user__username"),
        others=others.values_list("pk", "username"),
        roles=Role.choices[:-1],
        meanings=[(role.label, meaning) for role, meaning in MEANINGS.items()],
    )


@post_view
def change(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project = Project.objects.get_for(actor, Role.OWNER, pk=pk)
    form = ShareForm(request.POST)
    if not form.is_valid():
        raise InvalidInputError("Choose a person and a role.")
    user, role = form.cleaned_data["user"], None if "remove" in request.POST else form.cleaned_data["role"]
    projects.share_project(actor, project, user, role)
    said = f"{user} now has the role {role.label}." if role else f"{project} is no longer shared with {user}."
    return redirect_on_success(request, said, reverse("project_sharing", args=[pk]))


@page_view
def hand_over(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project = Project.objects.get_for(actor, Role.OWNER, pk=pk)
    form = forms.Form(posted(request))
    form.fields["user"] = forms.ModelChoiceField(
        active_users().exclude(pk=project.owner_id), label="New owner", empty_label="Choose a person"
    )
    if form.is_valid():
        projects.transfer_project(actor, project, form.cleaned_data["user"])
        return redirect_on_success(
            request, f"{form.cleaned_data['user']} now owns {project}.", reverse("project", args=[pk])
        )
    text = f"{project.owner} stays on as an editor. Only the new owner or an Administrator can hand it back."
    return render_confirmation(request, f"Hand over {project}?", text, "Hand over", form=form)
