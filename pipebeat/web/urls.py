"""Each sub-package names its own full paths, and all share one namespace."""

from django.urls import include, path

SUBJECTS = ("overview", "projects", "pipelines", "schedules", "runs", "schedule_dialog", "editor", "administration")

urlpatterns = [path("", include(f"pipebeat.web.{subject}.urls")) for subject in SUBJECTS]
