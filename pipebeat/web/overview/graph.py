"""The dependency graph."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Subquery
from django.http import HttpRequest, HttpResponse

from executions.models import Run, Status
from executions.selectors.runs import filter_by_outer_pipeline
from pipebeat.web.forms import build_name_filter, get_search_text
from pipebeat.web.overview import layout
from pipebeat.web.pages import page_view, render_page
from pipelines.access import Actor
from pipelines.models import Pipeline
from schedules.models import Upstream

MAX_NODES = 120
NODE_WIDTH, NODE_HEIGHT = 200, 52
COLUMN_WIDTH, ROW_HEIGHT = 270, 68


@page_view
def show_dependencies(request: HttpRequest, actor: Actor) -> HttpResponse:
    visible_pipelines, text = Pipeline.objects.filter_visible(actor), get_search_text(request)
    links = Upstream.objects.order_by()
    if not actor.is_administrator:
        links = links.filter(pipeline__in=visible_pipelines, schedule__pipeline__in=visible_pipelines)
    all_edges = {
        (upstream, dependent): has_wait_condition
        for upstream, dependent, has_wait_condition in links.values_list(
            "pipeline", "schedule__pipeline", "schedule__has_wait_condition"
        )
    }
    start_ids: Iterable[int] = (upstream for upstream, _ in all_edges)
    if (selected_id := request.GET.get("pipeline", "")).isdecimal():
        start_ids = [int(selected_id[:18])]
    elif text:
        start_ids = visible_pipelines.filter(build_name_filter(text)).values_list("pk", flat=True)

    components: list[list[int]] = []
    remaining_capacity, is_truncated = MAX_NODES, False
    for component in layout.find_components(all_edges, start_ids):
        if is_truncated := len(component) > remaining_capacity:
            components += [] if components else [component[:remaining_capacity]]
            break
        components.append(component)
        remaining_capacity -= len(component)
    displayed_ids = {pk for component in components for pk in component}
    edges = {
        edge: has_wait_condition for edge, has_wait_condition in all_edges.items() if displayed_ids.issuperset(edge)
    }

    outcomes = Run.objects.filter(is_test=False, status__in=[Status.SUCCEEDED, Status.FAILED, Status.RUNNING])
    outcome = Subquery(filter_by_outer_pipeline(outcomes).values("status")[:1])
    pipelines = visible_pipelines.select_related("project").annotate(outcome=outcome).in_bulk(displayed_ids)
    return render_page(
        request,
        "overview/graph.html",
        title="Dependencies",
        subtitle="Which pipelines start or block which, coloured by their last outcome.",
        diagrams=[_build_diagram(component, edges, pipelines) for component in components],
        is_truncated=is_truncated,
        is_filtered=bool(text or selected_id),
        node_count=len(displayed_ids),
    )


def _build_diagram(component: list[int], edges: dict[layout.Edge, bool], pipelines: dict[int, Any]) -> dict[str, Any]:
    coordinates = {
        pk: (column * COLUMN_WIDTH, round(row * ROW_HEIGHT))
        for pk, (column, row) in layout.compute_positions(component, edges).items()
    }
    lines, upstreams = [], {pk: list[Any]() for pk in component}
    for (upstream, dependent), has_wait_condition in edges.items():
        if upstream in coordinates:
            (x1, y1), (x2, y2) = coordinates[upstream], coordinates[dependent]
            y1, y2, bend_x = y1 + NODE_HEIGHT // 2, y2 + NODE_HEIGHT // 2, x2 - (COLUMN_WIDTH - NODE_WIDTH)
            curve = f"M{x1 + NODE_WIDTH} {y1}H{bend_x}C{bend_x + 35} {y1} {bend_x + 25} {y2} {x2 - 8} {y2}"
            lines.append(
                {"curve": curve, "arrow": f"M{x2 - 8} {y2 - 4}l8 4l-8 4z", "has_wait_condition": has_wait_condition}
            )
            upstreams[dependent].append(pipelines.get(upstream))
    return {
        "nodes": [
            {"pipeline": pipelines[pk], "x": x, "y": y, "upstreams": upstreams[pk]}
            for pk, (x, y) in coordinates.items()
            if pk in pipelines
        ],
        "lines": lines,
        "width": max(x for x, _ in coordinates.values()) + NODE_WIDTH,
        "height": max(y for _, y in coordinates.values()) + NODE_HEIGHT,
    }
