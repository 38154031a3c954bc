"""The first middleware. Probes and scrapers call a container by its address, which the host check would refuse."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_safe

from pipebeat.operations import health, metrics

View = Callable[[HttpRequest], HttpResponse]

PROBE_VIEWS: dict[str, View] = {
    "/health/live": health.check_liveness,
    "/health/ready": health.check_readiness,
    "/health/fleet": health.check_fleet,
    "/metrics": metrics.serve_metrics,
}


def create_probe_middleware(get_response: View) -> View:
    def answer(request: HttpRequest) -> HttpResponse:
        if not (view := PROBE_VIEWS.get(request.path_info.removesuffix("/"))):
            return get_response(request)
        response = require_safe(view)(request)
        add_never_cache_headers(response)
        return response

    return answer
