from django.urls import path

from pipebeat.web.projects import files, views

urlpatterns = [
    path("projects/", views.list_projects, name="projects"),
    path("projects/new/", views.add_project, name="project_add"),
    path("projects/<int:pk>/", views.list_pipelines, name="project"),
    path("projects/<int:pk>/schedules/", views.list_schedules, name="project_schedules"),
    path("projects/<int:pk>/runs/", views.list_runs, name="project_runs"),
    path("projects/<int:pk>/describe/", views.edit_description, name="project_describe"),
    path("projects/<int:pk>/delete/", views.confirm_delete, name="project_delete"),
    path("projects/<int:pk>/files/", files.list_files, name="project_files"),
    path("projects/<int:pk>/files/upload/", files.upload_files, name="file_upload"),
    path("projects/<int:pk>/files/download/", files.download_file, name="file_download"),
    path("projects/<int:pk>/files/delete/", files.delete_file, name="file_delete"),
]
