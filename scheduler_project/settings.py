"""Django's settings. The configurable values come from the environment variables that `pipebeat.config` parses."""

import secrets
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import dj_database_url

from pipebeat import config

_config = config.read_config()
_WEB_DIRECTORY = Path(config.__file__).with_name("web")

# The packages below `pipebeat` cannot import `pipebeat.config`, so they read these from `django.conf.settings`.
PIPEBEAT_HOME = _config.home
PIPEBEAT_REDIS_URL = config.get_redis_url()
PIPEBEAT_URL = config.get_base_url()
PIPEBEAT_LEASE_SECONDS = _config.lease_seconds
PIPEBEAT_TABLE_MEMORY = _config.table_memory
PIPEBEAT_RUN_MEMORY_MB = _config.run_memory_mb
PIPEBEAT_PREVIEW_SECONDS = _config.preview_seconds
PIPEBEAT_PREVIEW_MEMORY_MB = _config.preview_memory_mb
PIPEBEAT_API_CALLS_PER_MINUTE = _config.api_calls_per_minute
PIPEBEAT_RETENTION_DAYS = _config.retention_days
PIPEBEAT_METRICS_TOKEN = _config.metrics_token

PIPEBEAT_HAS_SECRET_KEY = bool(config.get_secret_key())
# Django must load without a key, for `manage.py check`. Pipebeat's processes do not start without one.
SECRET_KEY = config.get_secret_key() or secrets.token_urlsafe(50)
DEBUG = False

_url = urlsplit(PIPEBEAT_URL)
ALLOWED_HOSTS = [_url.hostname or "", "127.0.0.1", "localhost", "[::1]"]
CSRF_TRUSTED_ORIGINS = [f"{_url.scheme}://{_url.netloc}"]
if _url.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = [r"^health/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

_database = dj_database_url.parse(config.get_database_url(), conn_max_age=None, conn_health_checks=True)
_database["OPTIONS"] = {
    "connect_timeout": 5,
    # A network that drops packets silently must surface as an error, so that the caller reconnects.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "options": "-c idle_in_transaction_session_timeout=60s -c jit=off",
    **_database.get("OPTIONS", {}),
}
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "scheduler_project",
    "pipebeat.accounts",
    "unfold.apps.BasicAppConfig",
    "pipebeat.web.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.humanize",
    "django.forms",
    "django_celery_beat",
    "pipelines",
    "executions",
    "schedules",
    "pipebeat.alerts",
]
ROOT_URLCONF = "scheduler_project.urls"
WSGI_APPLICATION = "scheduler_project.wsgi.application"

MIDDLEWARE = [
    "pipebeat.operations.probes.create_probe_middleware",
    "django.middleware.security.SecurityMiddleware",
    "pipebeat.web.middleware.limit_request_size",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "pipebeat.web.middleware.add_content_security_policy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_WEB_DIRECTORY / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "django.templatetags.static",
                "django.contrib.humanize.templatetags.humanize",
                "pipebeat.web.templatetags.components",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
# Lets form and widget templates use the component tags.
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "admin:login"
LOGOUT_REDIRECT_URL = "admin:login"
LOGIN_REDIRECT_URL = "/"

STATIC_URL = "/static/"
# The API docs use ninja's static files. ninja is not an installed app, because every process would import it.
STATICFILES_DIRS = [_WEB_DIRECTORY / "static", Path(str(getattr(find_spec("ninja"), "origin", ""))).with_name("static")]
# Serves static files from the packages, so an installation needs no collectstatic.
WHITENOISE_USE_FINDERS = True

_INDIGO_PALETTE = "eef2ff e0e7ff c7d2fe a5b4fc 818cf8 6366f1 4f46e5 4338ca 3730a3 312e81 1e1b4b"
_PALETTE_WEIGHTS = (50, *range(100, 1000, 100), 950)
UNFOLD = {
    "SITE_TITLE": "Pipebeat",
    "SITE_HEADER": "Pipebeat",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": f"{STATIC_URL}web/logo.svg"}],
    "STYLES": [
        f"{STATIC_URL}web/pipebeat.css",
        f"{STATIC_URL}web/runs.css",
        f"{STATIC_URL}web/options.css",
        f"{STATIC_URL}web/administration.css",
        f"{STATIC_URL}schedule_dialog/schedule.css",
    ],
    "SCRIPTS": [
        f"{STATIC_URL}web/pipebeat.js",
        f"{STATIC_URL}web/options.js",
        f"{STATIC_URL}schedule_dialog/schedule.js",
        f"{STATIC_URL}schedule_dialog/lists.js",
    ],
    "LOGIN": {"form": "pipebeat.web.administration.sign_in.SignInForm"},
    "COLORS": {
        "primary": {
            str(weight): f"#{rgb}" for weight, rgb in zip(_PALETTE_WEIGHTS, _INDIGO_PALETTE.split(), strict=True)
        }
    },
}

TIME_ZONE = "UTC"
USE_TZ = True
USE_I18N = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "pipebeat.operations.logs.JsonFormatter"},
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": _config.log_format}},
    "root": {"handlers": ["console"], "level": _config.log_level},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        # At INFO these loggers report every worker notification.
        "celery.app.trace": {"level": "WARNING"},
        "celery.worker.strategy": {"level": "WARNING"},
    },
}
