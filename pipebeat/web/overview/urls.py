from django.urls import path

from pipebeat.web.overview import dashboard, graph

urlpatterns = [
    path("", dashboard.show_dashboard, name="dashboard"),
    path("dependencies/", graph.show_dependencies, name="dependencies"),
]
