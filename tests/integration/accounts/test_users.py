import json

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.management import call_command

from executions.models import Alert
from pipebeat.accounts import users
from pipelines.errors import ConflictError, ForbiddenError, InvalidInputError
from pipelines.models import AuditEntry
from tests.integration.alerts.helpers import make_failable_pipeline, run_slot
from tests.integration.web.clients import build_url, make_client
from tests.support.factories import SYSTEM, make_schedule

PASSWORD = "correct horse battery"


def test_one_form_creates_a_user_who_can_sign_in(administrator, client):
    make_client(administrator).post(build_url("user_add"), {"name": "analyst", "password": PASSWORD})
    assert client.post("/login/", {"username": "analyst", "password": PASSWORD}).url == "/"
    assert client.get(build_url("projects")).status_code == 200
    assert client.get(build_url("users")).status_code == 403
    assert str(AuditEntry.objects.get()) == "admin created account analyst"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("name", name) for name in ("ADMIN", "", "a b", "a\0", "x" * 151)),
        *(("password", password) for password in ("short", "password123", "xy" * 501)),
        ("email", "nobody"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_an_invalid_account_is_rejected_with_the_field_name(administrator, field, value):
    with pytest.raises(InvalidInputError) as error:
        users.create_user(administrator, **{"name": "analyst", "password": PASSWORD, field: value})
    assert error.value.field == field


def test_a_user_may_change_only_their_email_address(owner, non_member):
    assert users.update_user(owner, owner.user, email="me@example.com").email == "me@example.com"
    for user, change in [(owner.user, {"administrator": True}), (non_member.user, {"email": "me@example.com"})]:
        with pytest.raises(ForbiddenError):
            users.update_user(owner, user, **change)
    with pytest.raises(ForbiddenError):
        users.set_password(owner, owner.user, PASSWORD)


def test_the_last_active_administrator_cannot_be_removed(administrator):
    second_administrator = users.create_user(SYSTEM, "other", PASSWORD, administrator=True)
    users.update_user(SYSTEM, second_administrator, active=False)
    for change in ({"administrator": False}, {"active": False}):
        with pytest.raises(ConflictError, match="last Administrator"):
            users.update_user(SYSTEM, administrator.user, **change)
    with pytest.raises(ConflictError, match="last Administrator"):
        users.delete_user(SYSTEM, administrator.user)
    users.update_user(SYSTEM, second_administrator, active=True)
    users.delete_user(SYSTEM, administrator.user)
    assert User.objects.get() == second_administrator


def test_removing_an_account_deletes_no_pipeline_or_history(administrator, owner, non_member, project):
    pipeline = make_failable_pipeline(project)
    run_slot(make_schedule(pipeline, actor=owner, cron="0 * * * *", notify_on_failure=True), "broken")
    with pytest.raises(InvalidInputError, match="owns sales"):
        users.delete_user(administrator, owner.user)
    make_client(administrator).post(build_url("user_remove", owner.user), {"heir": non_member.user.pk})
    assert not User.objects.filter(username="owner").exists()
    assert non_member.user.projects.get().pipelines.get().runs.count() == pipeline.schedules.count() == 1
    assert Alert.objects.get().recipient == non_member.user
    assert AuditEntry.objects.filter(who="owner", action="created project").exists()


def test_a_password_change_requires_the_current_password_and_invalidates_other_sessions(owner):
    users.set_password(SYSTEM, owner.user, PASSWORD)
    owner.user.refresh_from_db()
    current_session, other_session = make_client(owner), make_client(owner)
    new = {"password": "staple of the day", "again": "staple of the day"}
    assert "not your current" in current_session.post(build_url("account"), {"current": "wrong", **new}).text
    assert "differ" in current_session.post(build_url("account"), {**new, "current": PASSWORD, "again": "other"}).text
    current_session.post(build_url("account"), {"current": PASSWORD, **new})
    assert (current_session.get("/").status_code, other_session.get("/").status_code) == (200, 302)
    assert authenticate(username="owner", password=new["password"])
    assert current_session.post("/password_change/").url == build_url("account")


def test_commands_manage_accounts_and_recover_a_lost_password(pipebeat, project):
    printed = pipebeat("users", "password", "admin").stdout.split()[-1]
    assert authenticate(username="admin", password=printed)
    pipebeat("users", "add", "analyst", "--password", "stdin", input=f"{PASSWORD}\n")
    assert authenticate(username="analyst", password=PASSWORD)
    assert "operator" in pipebeat("share", "sales", "analyst", "Operator").stdout
    pipebeat("users", "set", "analyst", "--name", "lead", "--email", "lead@example.com")
    assert "--give-to" in pipebeat("users", "remove", "owner", "--yes", exit_code=2).output
    pipebeat("users", "remove", "owner", "--give-to", "lead", "--yes")
    assert json.loads(pipebeat("share", "sales", "--json").stdout) == [{"user": "lead", "role": "owner"}]
    assert [row["username"] for row in json.loads(pipebeat("users", "--json").stdout)] == ["admin", "lead"]
    pipebeat("users", "password", "nobody", exit_code=3)
    log = json.loads(pipebeat("audit", "sales", "--via", "cli", "--since", "1 hour", "--json").stdout)
    assert [entry["action"] for entry in log] == ["handed over project", "shared project"]
    audit_output = pipebeat("audit").stdout
    assert "Name: analyst → lead" in audit_output and printed not in audit_output


def test_createsuperuser_is_audited():
    call_command("createsuperuser", username="second", email="", interactive=False, verbosity=0)
    assert str(AuditEntry.objects.get()) == "the command line created account second"
