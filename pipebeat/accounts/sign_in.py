"""How many wrong passwords may be tried.

One address cannot use up an account's allowance. Many together can, but a browser in which the account has signed in
before is counted apart, so its owner still gets in.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.utils.crypto import get_random_string, salted_hmac

from pipebeat.accounts.rate_limits import RateLimit
from pipelines.errors import ConflictError

PER_ACCOUNT_AND_CLIENT = RateLimit("sign-in", 5, 60)
PER_ADDRESS = RateLimit("sign-in-address", 30, 300)
PER_ACCOUNT = RateLimit("sign-in-account", 40, 300)
BROWSER_COOKIE = "known_browser"
BROWSER_COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600


def get_client_address(request: HttpRequest) -> str:
    """Behind the TLS proxy, the address that the proxy added last. An IPv6 client usually has a whole /64."""
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    for text in (forwarded.rpartition(",")[2].strip(), request.META.get("REMOTE_ADDR", "")):
        with suppress(ValueError):
            address = ip_address(text)
            if isinstance(address, IPv6Address):
                return str(address.ipv4_mapped or ip_network((int(address), 64), strict=False))
            return str(address)
    return ""


@contextmanager
def limit_sign_in_attempts(request: HttpRequest, name: str) -> Iterator[None]:
    """Around the check of a password, which raises if it is wrong. Counted first: parallel tries gain nothing."""
    limits: list[tuple[RateLimit, object]]
    if browser := request.get_signed_cookie(BROWSER_COOKIE, None, _salt(name), BROWSER_COOKIE_MAX_AGE_SECONDS):
        limits = [(PER_ACCOUNT_AND_CLIENT, (name, browser)), (PER_ACCOUNT, (name, "known browsers"))]
    else:
        address = get_client_address(request)
        limits = [(PER_ACCOUNT_AND_CLIENT, (name, address)), (PER_ADDRESS, address), (PER_ACCOUNT, name)]
    for position, (limit, key) in enumerate(limits):
        if wait := limit.hit(key):
            _take_back(limits[: position + 1])
            raise ConflictError(f"Too many wrong passwords. Try again in {wait} seconds.")
    yield
    _take_back(limits)


def set_browser_cookie(response: HttpResponseBase, name: str) -> None:
    response.set_signed_cookie(
        BROWSER_COOKIE,
        get_random_string(16),
        _salt(name),
        max_age=BROWSER_COOKIE_MAX_AGE_SECONDS,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _salt(name: str) -> str:
    return salted_hmac("pipebeat.browser", name, algorithm="sha256").hexdigest()


def _take_back(limits: list[tuple[RateLimit, object]]) -> None:
    for limit, key in limits:
        limit.take_back(key)
