from django.contrib.admin.apps import SimpleAdminConfig


class AdminConfig(SimpleAdminConfig):
    """Skips admin autodiscovery: the URLconf registers the pages, so workers and commands never import them."""

    default_site = "pipebeat.web.site.Site"
