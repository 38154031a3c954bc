from typing import Any

from django import forms
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.accounts import users
from pipebeat.web.administration.lookups import active_users, posted, row_of
from pipebeat.web.forms import collect_form_errors, get_search_text
from pipebeat.web.pages import administrator_view, page_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor

MOST_NAMED_PROJECTS = 10


def _new_password(label: str) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, strip=False, widget=widget, help_text="At least 8 characters, and not common.")


class EmailForm(forms.Form):
    email = forms.EmailField(
        label="E-mail", required=False, help_text="Alerts go here too, if their project has an e-mail connection."
    )


class UserForm(EmailForm):
    name = forms.CharField(
        label="Username", widget=forms.TextInput({"autocomplete": "off"}), help_text="Letters, digits and @ . + - _"
    )
    administrator = forms.BooleanField(
        required=False, help_text="Sees every project, manages accounts and workers, and may run code on the workers."
    )
    field_order = ["name", "email", "password"]


class NewUserForm(UserForm):
    password = _new_password("Password")


class ChangeUserForm(UserForm):
    active = forms.BooleanField(
        required=False, help_text="Untick to suspend: no sign-in and no tokens. Its schedules go on running."
    )


class PasswordForm(forms.Form):
    password = _new_password("New password")
    again = forms.CharField(
        label="The same again", strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def clean_again(self) -> None:
        if self.cleaned_data["again"] != self.data.get("password"):
            raise forms.ValidationError("The two passwords differ.")


class OwnPasswordForm(PasswordForm):
    current = forms.CharField(
        label="Current password", strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"})
    )
    field_order = ["current"]


@administrator_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    text = get_search_text(request)
    matching = User.objects.filter(Q(username__icontains=text) | Q(email__icontains=text))
    found = paginate_request(request, matching.annotate(owned=Count("projects")), "username")
    subtitle = "A User sees only their own projects and those that are shared with them."
    template = "administration/users.html"
    return render_page(request, template, title="Users", subtitle=subtitle, accounts=found, is_filtered=bool(text))


@administrator_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = NewUserForm(posted(request))
    if form.is_valid():
        with collect_form_errors(form):
            return redirect_on_success(
                request, f"{users.create_user(actor, **form.cleaned_data)} can sign in now.", reverse("users")
            )
    return render_page(request, "web/dialog.html", title="New User", form=form, submit_label="Create user")


@administrator_view
def change(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    user = row_of(User, pk)
    now = {"name": user.username, "email": user.email, "administrator": user.is_superuser, "active": user.is_active}
    form = ChangeUserForm(posted(request), initial=now)
    if form.is_valid():
        with collect_form_errors(form):
            saved = users.update_user(actor, user, **form.cleaned_data)
            has_stepped_down = saved == actor.user and not saved.is_superuser
            return redirect_on_success(request, f"Saved {saved}.", "/" if has_stepped_down else "", reverse("users"))
    return render_page(request, "web/dialog.html", title=f"Edit {user}", form=form)


@administrator_view
def password(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    user = row_of(User, pk)
    if user == actor.user:
        return redirect_on_success(request, url=reverse("account"))
    form = PasswordForm(posted(request))
    if form.is_valid():
        with collect_form_errors(form):
            users.set_password(actor, user, form.cleaned_data["password"])
            return redirect_on_success(
                request, f"{user} has a new password and is signed out everywhere.", fallback_url=reverse("users")
            )
    return render_page(
        request, "web/dialog.html", title=f"Set the password of {user}", form=form, submit_label="Set password"
    )


@administrator_view
def remove(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    user = row_of(User, pk)
    form = forms.Form(posted(request))
    text = "Its tokens stop working, and its shares end. No pipeline, run or audit entry is deleted."
    owned: list[Any] = list(user.projects.all())
    if owned:
        text += " It owns:"
        form.fields["heir"] = forms.ModelChoiceField(
            active_users().exclude(pk=pk), label="New owner", empty_label="Choose a person"
        )
    if form.is_valid():
        with collect_form_errors(form):
            users.delete_user(actor, user, **form.cleaned_data)
            return redirect_on_success(request, f"Removed {user}.", reverse("users"))
    if len(owned) > MOST_NAMED_PROJECTS:
        owned[MOST_NAMED_PROJECTS:] = [f"and {len(owned) - MOST_NAMED_PROJECTS:,} more"]
    return render_confirmation(request, f"Remove {user}?", text, "Remove account", owned, form=form)


@page_view
def own_account(request: HttpRequest, actor: Actor) -> HttpResponse:
    assert actor.user
    email_form = EmailForm(posted(request) if "email" in request.POST else None, initial={"email": actor.user.email})
    password_form = OwnPasswordForm(None if "email" in request.POST else posted(request))
    if email_form.is_valid():
        with collect_form_errors(email_form):
            users.update_user(actor, actor.user, email=email_form.cleaned_data["email"])
            return redirect_on_success(request, "Saved your e-mail address.", reverse("account"))
    if password_form.is_valid():
        with collect_form_errors(password_form):
            entered = password_form.cleaned_data
            request.user = users.change_password(actor, entered["current"], entered["password"])
            update_session_auth_hash(request, request.user)
            return redirect_on_success(
                request, "Changed your password. You are signed out everywhere else.", reverse("account")
            )
    return render_page(
        request,
        "administration/account.html",
        title="Your account",
        subtitle=f"{actor.user}, {users.get_role_label(actor.user)}",
        email_form=email_form,
        password_form=password_form,
    )
