"""Opening pages as someone."""

from django.test import Client
from django.urls import reverse


def make_client(actor):
    client = Client()
    client.force_login(actor.user)
    return client


def build_url(name, *rows, **query):
    return reverse(name, args=[row.pk for row in rows], query=query)


def get_page_text(client, name, *rows, **query):
    response = client.get(build_url(name, *rows, **query))
    assert response.status_code == 200
    return response.text


def list_viewer_urls(project, pipeline, schedule, run):
    """Every page that a viewer of the project may open."""
    return [
        *map(build_url, ("dashboard", "dependencies", "projects", "pipelines", "schedules", "runs")),
        *(build_url(name, project) for name in ("project", "project_schedules", "project_runs", "project_files")),
        *(build_url(name, pipeline) for name in ("pipeline", "pipeline_runs", "pipeline_why")),
        *(build_url(name, schedule) for name in ("schedule", "schedule_why")),
        build_url("run", run),
    ]
