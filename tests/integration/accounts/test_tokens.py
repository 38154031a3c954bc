import json
from datetime import timedelta

import pytest
from django.utils import timezone

from pipebeat.accounts import tokens, users
from pipebeat.accounts.models import Token
from pipelines.errors import ForbiddenError, InvalidInputError, NotFoundError
from pipelines.models import AuditEntry
from pipelines.services import lifecycle
from tests.integration.web.clients import build_url, get_page_text, make_client
from tests.support.factories import SYSTEM, make_pipeline


def test_a_secret_is_shown_once_and_never_stored(owner):
    client = make_client(owner)
    secret = client.post(build_url("token_add"), {"name": "job", "days": 30}).context["secret"]
    assert tokens.authenticate_token(secret).user == owner.user
    assert secret not in f"{Token.objects.values()}{AuditEntry.objects.values()}{get_page_text(client, 'tokens')}"


def test_authentication_takes_one_query_and_is_recorded_once_a_minute(owner, django_assert_num_queries):
    _, secret = tokens.create_token(owner, owner.user, "job")
    first_used_at = tokens.authenticate_token(secret).last_used_at
    with django_assert_num_queries(1):
        assert tokens.authenticate_token(secret).user.username == "owner"
    Token.objects.update(last_used_at=first_used_at - timedelta(minutes=1))
    tokens.authenticate_token(secret)
    assert Token.objects.get().last_used_at > first_used_at


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda token: tokens.revoke_token(SYSTEM, token),
        lambda token: Token.objects.update(expires_at=timezone.now()),
        lambda token: users.update_user(SYSTEM, token.user, active=False),
        lambda token: lifecycle.delete_pipelines(SYSTEM, [token.pipeline]),
    ],
    ids=["revoked", "expired", "suspended", "pipeline deleted"],
)
def test_an_invalidated_token_is_rejected(owner, project, invalidate):
    token, secret = tokens.create_token(owner, owner.user, "hook", pipeline=make_pipeline(project))
    assert tokens.authenticate_token(secret) and not tokens.authenticate_token(secret + "\0\ud800")
    invalidate(token)
    assert tokens.authenticate_token(secret) is None


def test_a_token_grants_no_more_than_its_accounts_permissions(owner, non_member, project):
    pipeline = make_pipeline(project)
    with pytest.raises(ForbiddenError):
        tokens.create_token(non_member, owner.user, "job")
    with pytest.raises(NotFoundError):
        tokens.create_token(non_member, non_member.user, "job", pipeline=pipeline)
    with pytest.raises(InvalidInputError, match="may not run"):
        tokens.create_token(SYSTEM, non_member.user, "job", pipeline=pipeline)
    token, _ = tokens.create_token(owner, owner.user, "private job")
    assert make_client(non_member).post(build_url("token_revoke", token)).status_code == 404
    assert "private job" not in get_page_text(make_client(non_member), "tokens")


def test_commands_create_list_and_revoke_tokens(pipebeat):
    secret = pipebeat("tokens", "create", "job", "--expires-in", "2 days").stdout.strip()
    token = tokens.authenticate_token(secret)
    assert timedelta(days=1) < token.expires_at - timezone.now() < timedelta(days=2)
    pipebeat("tokens", "revoke", token.pk)
    assert [row["state"] for row in json.loads(pipebeat("tokens", "--json").stdout)] == ["revoked"]
    pipebeat("tokens", "revoke", 10**30, exit_code=3)
    pipebeat("tokens", "create", "job", "--expires-in", 10**18, exit_code=2)
