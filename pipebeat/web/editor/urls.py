from django.urls import path

from pipebeat.web.editor import previews, versions, views, watermarks
from pipebeat.web.editor.wizard.views import new_pipeline

urlpatterns = [
    path("pipelines/new/", new_pipeline, name="pipeline_new"),
    path("pipelines/<int:pk>/edit/", views.edit, name="pipeline_edit"),
    path("pipelines/<int:pk>/versions/", versions.history, name="pipeline_versions"),
    path("pipelines/<int:pk>/versions/<int:number>/publish/", versions.roll_back, name="pipeline_roll_back"),
    path("pipelines/<int:pk>/watermarks/", watermarks.listing, name="pipeline_watermarks"),
    path("pipelines/<int:pk>/watermarks/set/", watermarks.change, name="pipeline_set_watermark"),
    path("projects/<int:pk>/previews/", previews.start, name="preview_start"),
    path("previews/<int:pk>/", previews.look, name="preview"),
]
