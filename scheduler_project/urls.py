from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("api/v1/", include("pipebeat.api.urls")),
    path("", include("pipebeat.web.urls")),
    path("", admin.site.urls),
]
