from django.urls import path

from pipebeat.web.schedules import missed_runs, views

urlpatterns = [
    path("schedules/", views.schedules, name="schedules"),
    path("schedules/switch/", views.switch, name="schedules_switch"),
    path("schedules/<int:pk>/", views.schedule, name="schedule"),
    path("schedules/<int:pk>/delete/", views.delete, name="schedule_delete"),
    path("schedules/<int:pk>/why/", missed_runs.schedule_why, name="schedule_why"),
    path("schedules/<int:pk>/backfill/", missed_runs.schedule_backfill, name="schedule_backfill"),
    path("pipelines/<int:pk>/why/", missed_runs.pipeline_why, name="pipeline_why"),
    path("pipelines/<int:pk>/backfill/", missed_runs.pipeline_backfill, name="pipeline_backfill"),
    path("backfills/<int:pk>/cancel/", missed_runs.cancel_backfill, name="backfill_cancel"),
]
