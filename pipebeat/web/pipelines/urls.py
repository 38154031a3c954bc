from django.urls import path

from pipebeat.web.pipelines import lifecycle, views
from pipebeat.web.runs import manual_run

urlpatterns = [
    path("pipelines/", views.list_pipelines, name="pipelines"),
    path("pipelines/<int:pk>/", views.show_pipeline, name="pipeline"),
    path("pipelines/<int:pk>/runs/", views.list_runs, name="pipeline_runs"),
    path("pipelines/<int:pk>/run/", manual_run.run_now, name="pipeline_run"),
    path("pipelines/<int:pk>/pause/", lifecycle.pause_pipeline, name="pipeline_pause"),
    path("pipelines/<int:pk>/resume/", lifecycle.resume_pipeline, name="pipeline_resume"),
    path("pipelines/<int:pk>/archive/", lifecycle.archive_pipeline, name="pipeline_archive"),
    path("pipelines/<int:pk>/restore/", lifecycle.restore_pipeline, name="pipeline_restore"),
    path("pipelines/<int:pk>/delete/", lifecycle.delete_pipeline, name="pipeline_delete"),
]
