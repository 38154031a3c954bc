"""The API's entry points. The endpoints are imported on the first request, which saves start-up time and memory."""

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import path, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe


@require_safe
def show_docs(request: HttpRequest) -> HttpResponse:
    return render(request, "api/docs.html")


@require_safe
def serve_openapi_document(request: HttpRequest) -> HttpResponse:
    from pipebeat.api.openapi import render_openapi_document

    return HttpResponse(render_openapi_document(), content_type="application/json")


@csrf_exempt  # Only bearer tokens authenticate here, never cookies.
@never_cache
def handle_request(request: HttpRequest, rest: str) -> HttpResponseBase:
    from pipebeat.api.root import dispatch_request

    return dispatch_request(request, rest)


app_name = "api"
urlpatterns = [
    path("docs", show_docs, name="openapi-view"),
    path("openapi.json", serve_openapi_document, name="openapi-json"),
    re_path(r"^(?P<rest>[\s\S]*)$", handle_request, name="call"),
]
