from django.urls import path

from pipebeat.web.schedule_dialog import views

urlpatterns = [
    path("schedules/add/", views.add, name="schedule_add"),
    path("schedules/<int:pk>/edit/", views.edit, name="schedule_edit"),
    path("schedules/dialog/preview/", views.preview, name="schedule_preview"),
    path("schedules/dialog/pipelines/", views.pipelines, name="schedule_pipelines"),
    path("schedules/dialog/upstreams/", views.upstreams, name="schedule_upstreams"),
    path("schedules/dialog/zones/", views.time_zones, name="schedule_zones"),
]
