"""Unauthenticated health checks. The responses contain no host names and no error details."""

from django.db import Error
from django.http import HttpRequest, JsonResponse
from executions.selectors.fleet_status import get_live_node_kinds
from redis import RedisError

from executions.database import close_connection
from executions.locks import get_redis_client


def check_liveness(request: HttpRequest) -> JsonResponse:
    return _build_response({})


def check_readiness(request: HttpRequest) -> JsonResponse:
    checks = _run_checks()
    return _build_response({name: checks[name] for name in ("postgresql", "redis")})


def check_fleet(request: HttpRequest) -> JsonResponse:
    return _build_response(_run_checks())


def is_redis_reachable() -> bool:
    try:
        return bool(get_redis_client().ping())
    except RedisError:
        return False


def _run_checks() -> dict[str, bool]:
    try:
        kinds, is_database_reachable = get_live_node_kinds(), True
    except Error:
        close_connection()
        kinds, is_database_reachable = set(), False
    return {
        "postgresql": is_database_reachable,
        "redis": is_redis_reachable(),
        "beat": "beat" in kinds,
        "worker": "worker" in kinds,
    }


def _build_response(checks: dict[str, bool]) -> JsonResponse:
    ok = all(checks.values())
    return JsonResponse({"ok": ok, **checks}, status=200 if ok else 503)
