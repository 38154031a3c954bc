import os
import secrets
import subprocess
import sys

import pytest
from django.test import Client
from redis import Redis

from pipebeat.accounts import rate_limits, users
from pipebeat.accounts.rate_limits import RateLimit
from pipebeat.accounts.sign_in import PER_ACCOUNT, PER_ADDRESS, get_client_address
from tests.support.factories import SYSTEM
from tests.support.polling import wait_until

PASSWORD = "correct horse battery"


@pytest.fixture(autouse=True)
def analyst():
    users.create_user(SYSTEM, "analyst", PASSWORD)


def sign_in(address, password=PASSWORD, name="analyst", client=None):
    """The test client runs in this process, so `address` is only a REMOTE_ADDR value."""
    data = {"username": name, "password": password}
    response = (client or Client()).post("/login/", data, REMOTE_ADDR=f"192.0.2.{address}")
    return "in" if response.status_code == 302 else "throttled" if "Too many" in response.text else "wrong"


def test_failed_attempts_block_their_address_but_not_the_account():
    assert [sign_in(1, "guess") for _ in range(50)] == ["wrong"] * 5 + ["throttled"] * 45
    assert (sign_in(1), sign_in(2)) == ("throttled", "in")


def test_successful_sign_ins_consume_no_quota():
    assert {sign_in(1) for _ in range(8)} == {"in"}


def test_one_address_is_limited_across_accounts():
    assert {sign_in(1, name=f"name{index}") for index in range(PER_ADDRESS.max_attempts)} == {"wrong"}
    assert sign_in(1) == "throttled"


def test_the_account_limit_spans_addresses_but_exempts_a_browser_with_the_cookie():
    browser = Client()
    sign_in(200, client=browser)
    browser.post("/logout/")
    assert {sign_in(index, "guess") for index in range(PER_ACCOUNT.max_attempts)} == {"wrong"}
    assert (sign_in(200), sign_in(200, client=browser)) == ("throttled", "in")


def test_only_the_address_that_the_tls_proxy_added_is_trusted(rf, settings):
    def resolve_address(forwarded):
        return get_client_address(rf.get("/", headers={"X-Forwarded-For": forwarded}))

    assert resolve_address("192.0.2.1") == "127.0.0.1"
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    assert resolve_address("192.0.2.1, 192.0.2.2") == resolve_address("::ffff:192.0.2.2") == "192.0.2.2"
    assert resolve_address("2001:db8::1") == resolve_address("2001:db8::2") != resolve_address("2001:db8:1::1")
    assert resolve_address("nonsense") == "127.0.0.1"


def test_rejected_attempts_do_not_extend_the_window():
    limit = RateLimit("test", 1, 0.3)
    assert [limit.record_attempt("key"), limit.record_attempt("key"), limit.record_attempt("other")] == [0, 1, 0]
    wait_until(lambda: limit.record_attempt("key") == 0)


def test_without_redis_sign_in_works_and_failed_attempts_are_limited(monkeypatch, tmp_path):
    connection_attempts = []

    def create_unreachable_client():
        connection_attempts.append(True)
        return Redis(unix_socket_path=str(tmp_path / "absent"), retry=None)

    monkeypatch.setattr(rate_limits, "get_redis_client", create_unreachable_client)
    monkeypatch.setattr(rate_limits, "_redis_retry_at", 0)
    assert sign_in(1) == "in"
    assert [sign_in(1, "guess") for _ in range(6)] == ["wrong"] * 5 + ["throttled"]
    assert len(connection_attempts) == 1


def test_djangos_deployment_check_passes_behind_a_tls_proxy():
    production = {"PIPEBEAT_URL": "https://pipebeat.example.com", "PIPEBEAT_SECRET_KEY": secrets.token_hex(32)}
    command = [sys.executable, "-m", "django", "check", "--deploy", "--fail-level", "WARNING"]
    result = subprocess.run(command, env=os.environ | production, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
