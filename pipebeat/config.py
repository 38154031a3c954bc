"""The `PIPEBEAT_*` environment variables as typed fields, and the paths and URLs that are derived from them.

This module creates no files. Commands import it at start-up, so it imports neither Django nor pydantic.
"""

import hashlib
import logging
import math
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import platformdirs

from pipelines.errors import InvalidInputError

# PostgreSQL does not run as root, and the account that runs it instead cannot traverse /root.
ROOT_HOME = Path("/var/lib/pipebeat")
SECRET_KEY_FILE = "secret-key"
URL_FILE = "run/url"
DEFAULT_BASE_URL = "http://127.0.0.1:8000"
DATABASE_NAME = "pipebeat"
DATABASE_USER = "pipebeat"
REDIS_SOCKET = "redis.sock"
MAX_RETENTION_DAYS = 36_500
# macOS limits a socket path to 103 bytes, and the URL parsers disagree on how to escape other characters.
SOCKET_SAFE_PATH = re.compile(r"[A-Za-z0-9_./-]{1,80}")
# The values of DuckDB's `memory_limit`: a size, a percentage, or no limit.
MEMORY_SIZE = re.compile(
    r"\d*\.?\d+(e\d+)?\s*(b|[kmgt](i?b)?|(kilo|mega|giga|tera)?bytes?|%)|-1|none|null", re.IGNORECASE
)


@dataclass(frozen=True, repr=False)  # The generated repr would include the secrets.
class Config:
    """One field per variable in docs/deployment.md. An empty string means that the variable is unset."""

    home: Path
    database_url: str
    redis_url: str
    secret_key: str
    base_url: str
    admin_password: str
    lease_seconds: float
    table_memory: str
    run_memory_mb: int  # 0 selects half of the machine's memory
    preview_seconds: float
    preview_memory_mb: int
    retention_days: int  # 0 disables the pruning of runs
    api_calls_per_minute: int
    metrics_token: str
    log_level: str
    log_format: str
    start_method: str
    programs_directory: Path | None  # None selects the programs on PATH
    conda_channel: str


def read_config() -> Config:
    """Parse and validate every variable. Not cached, because commands export variables while they start.

    An `InvalidInputError` names the variable but never its value, which may contain a password.
    """
    home = _read_path("PIPEBEAT_HOME") or _get_default_home()
    uses_system_programs = _read_text("PIPEBEAT_PROGRAMS") == "system"
    return Config(
        home=home,
        database_url=_read_url("PIPEBEAT_DATABASE_URL", "postgresql", "postgres"),
        redis_url=_read_url("PIPEBEAT_REDIS_URL", "redis", "rediss", "unix"),
        # Whitespace is significant in the secret key and the password.
        secret_key=os.environ.get("PIPEBEAT_SECRET_KEY", ""),
        admin_password=os.environ.get("PIPEBEAT_ADMIN_PASSWORD", ""),
        base_url=_read_url("PIPEBEAT_URL", "http", "https"),
        lease_seconds=_read_seconds("PIPEBEAT_LEASE_SECONDS", default=10),
        table_memory=_read_memory_size("PIPEBEAT_TABLE_MEMORY", default="1GB"),
        run_memory_mb=_read_integer("PIPEBEAT_RUN_MEMORY_MB", default=0),
        preview_seconds=_read_seconds("PIPEBEAT_PREVIEW_SECONDS", default=60),
        preview_memory_mb=_read_integer("PIPEBEAT_PREVIEW_MEMORY_MB", default=2048),
        retention_days=_read_integer("PIPEBEAT_RETENTION_DAYS", default=90, maximum=MAX_RETENTION_DAYS),
        api_calls_per_minute=_read_integer("PIPEBEAT_API_CALLS_PER_MINUTE", default=20_000),
        metrics_token=_read_text("PIPEBEAT_METRICS_TOKEN"),
        log_level=_read_log_level("PIPEBEAT_LOG_LEVEL", default="warning"),
        log_format=_read_choice("PIPEBEAT_LOG_FORMAT", ("plain", "json"), default="plain"),
        # Forked processes share the imported code, but the system libraries of macOS are not fork-safe.
        start_method=_read_choice(
            "PIPEBEAT_START_METHOD", ("fork", "spawn"), default="fork" if sys.platform == "linux" else "spawn"
        ),
        programs_directory=None if uses_system_programs else _read_path("PIPEBEAT_PROGRAMS") or home / "programs",
        conda_channel=_read_text("PIPEBEAT_CONDA_CHANNEL") or "conda-forge",
    )


def get_home() -> Path:
    return read_config().home


def get_database_url() -> str:
    url = read_config().database_url
    return _add_system_certificates(url) if url else get_private_database_url(get_home())


def get_redis_url() -> str:
    """Return the URL in redis-py's syntax."""
    return read_config().redis_url or get_private_redis_url(get_home())


def get_broker_url() -> str:
    """Return the Redis URL in kombu's syntax, which differs for Unix sockets."""
    url = get_redis_url()
    parts = urlsplit(url)
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parse_qs(parts.query):
        # By default kombu does not verify the certificate.
        return f"{url}{'&' if parts.query else '?'}ssl_cert_reqs=required"
    if parts.scheme != "unix":
        return url
    database_number = parse_qs(parts.query).get("db", ["0"])[0]
    return f"redis+socket://{parts.netloc}{parts.path}?virtual_host={database_number}"


def get_secret_key() -> str:
    """Return an empty string until the variable is set, or `pipebeat up` or `pipebeat migrate` has generated a key."""
    return read_config().secret_key or _read_home_file(SECRET_KEY_FILE)


def get_base_url() -> str:
    """Return the URL of the web interface. `pipebeat up` writes its URL to `URL_FILE` for other commands."""
    return (read_config().base_url or _read_home_file(URL_FILE) or DEFAULT_BASE_URL).rstrip("/")


def export_secret_key(secret_key: str) -> None:
    """Set the key for this process and its children. Call it before Django is set up."""
    os.environ["PIPEBEAT_SECRET_KEY"] = secret_key


def export_base_url(default: str) -> str:
    """Use `default` in this process and its children unless a URL is configured. Return the effective URL."""
    os.environ["PIPEBEAT_URL"] = base_url = read_config().base_url or default
    return base_url


def get_socket_directory(home: Path) -> Path:
    directory = home / "sockets"
    if SOCKET_SAFE_PATH.fullmatch(str(directory)):
        return directory
    # Not $TMPDIR: every shell must derive the same path, and on macOS $TMPDIR is itself long.
    return Path("/tmp") / f"pipebeat-{hashlib.sha256(bytes(home)).hexdigest()[:16]}"


def get_private_database_url(home: Path, name: str = DATABASE_NAME) -> str:
    return f"postgresql://{DATABASE_USER}@{quote(str(get_socket_directory(home)), safe='')}:5432/{name}"


def get_private_redis_url(home: Path) -> str:
    return f"unix://{get_socket_directory(home) / REDIS_SOCKET}?db=0"


def _add_system_certificates(url: str) -> str:
    """For `sslmode=verify-full`, trust the system's certificates unless libpq has been given others."""
    address, _, query = url.partition("?")
    options = {name: values[-1] for name, values in parse_qs(query).items()}
    root_certificate = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE") or (root_certificate == "system" and "verify-full")
    if mode != "verify-full" or root_certificate not in (None, "", "system"):
        return url
    with suppress(RuntimeError, OSError):  # an account without an accessible home directory
        if not root_certificate and (Path.home() / ".postgresql/root.crt").exists():
            return url
    from pipelines.connectors.tls import find_system_ca_file

    options |= {"sslmode": "verify-full", "sslrootcert": find_system_ca_file() or "system"}
    return f"{address}?{urlencode(options, quote_via=quote)}"


def _get_default_home() -> Path:
    return ROOT_HOME if os.geteuid() == 0 else platformdirs.user_data_path("pipebeat").resolve()


def _read_home_file(name: str) -> str:
    try:
        return (get_home() / name).read_text().strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ""


def _read_text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _read_path(variable: str) -> Path | None:
    if not (text := os.environ.get(variable)):
        return None
    try:
        return Path(text).expanduser().resolve()
    except RuntimeError as error:  # an unknown ~user, or a symlink loop
        raise InvalidInputError(f"{variable} is not a valid path: {error}") from None


def _read_url(variable: str, *schemes: str) -> str:
    if not (url := _read_text(variable)):
        return ""
    prefixes = tuple(f"{scheme}://" for scheme in schemes)
    if not url.startswith(prefixes):
        raise InvalidInputError(f"{variable} must start with {' or '.join(prefixes)}")
    try:
        urlsplit(url).port  # noqa: B018
    except ValueError:
        raise InvalidInputError(
            f"{variable} is not a valid URL. In a password, write / as %2F, ? as %3F and # as %23."
        ) from None
    return url


def _read_seconds(variable: str, default: float) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(_read_text(variable) or default)) < math.inf:
            return seconds
    raise InvalidInputError(f"{variable} must be a number of seconds greater than 0.")


def _read_integer(variable: str, default: int, maximum: float = math.inf) -> int:
    with suppress(ValueError):
        if 0 <= (value := int(_read_text(variable) or default)) <= maximum:
            return value
    valid_range = "of 0 or more" if maximum == math.inf else f"from 0 to {maximum}"
    raise InvalidInputError(f"{variable} must be a whole number {valid_range}.")


def _read_memory_size(variable: str, default: str) -> str:
    if not MEMORY_SIZE.fullmatch(size := _read_text(variable) or default):
        raise InvalidInputError(f"{variable} must be a size with a unit, such as 512MB or 4GB.")
    return size


def _read_choice(variable: str, choices: Collection[str], default: str) -> str:
    if (choice := _read_text(variable).lower() or default) not in choices:
        raise InvalidInputError(f"{variable} must be {' or '.join(choices)}.")
    return choice


def _read_log_level(variable: str, default: str) -> str:
    """Accept every level name of `logging`, in any case. Return it in upper case."""
    if (level := (_read_text(variable) or default).upper()) not in logging.getLevelNamesMapping():
        raise InvalidInputError(f"{variable} must be debug, info, warning or error.")
    return level
