from django.urls import path

from pipebeat.web.runs import detail, history

urlpatterns = [
    path("runs/", history.show_runs, name="runs"),
    path("runs/<int:pk>/", detail.run, name="run"),
    path("runs/<int:pk>/log/", detail.log, name="run_log"),
    path("runs/<int:pk>/cancel/", detail.cancel, name="run_cancel"),
    path("runs/<int:pk>/again/", detail.again, name="run_again"),
    path("runs/<int:pk>/resume/", detail.resume, name="run_resume"),
]
