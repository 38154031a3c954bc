"""Trusted certificates, and the hosts that need no verification."""

import ssl
from ipaddress import ip_address
from os.path import isfile

from pipelines.errors import StepError

_SYSTEM_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # Fedora, RHEL
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS, Alpine
)


def find_system_ca_file() -> str | None:
    """Return `SSL_CERT_FILE`, or else the system's file of trusted certificates.

    libpq's `sslrootcert=system` does not find it: psycopg's wheels have an OpenSSL with the paths of its build host.
    """
    return ssl.get_default_verify_paths().cafile or next(filter(isfile, _SYSTEM_CA_FILES), None)


def create_ssl_context(ca_file: str | None) -> ssl.SSLContext:
    """Create a context that verifies the certificate and host name against `ca_file`, or the system's CAs."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise StepError(f"Cannot read the certificates in `ca_file` {ca_file}: {error}") from None
    if not ca_file and not context.cert_store_stats()["x509"] and (system_ca_file := find_system_ca_file()):
        context.load_verify_locations(system_ca_file)
    return context


def is_local_host(host: str) -> bool:
    """Whether `host`, which libpq allows to be a list, has only Unix sockets and loopback addresses.

    Other names are not resolved, because the answer of DNS is not authenticated.
    """
    return all(name.startswith(("/", "@")) or _is_loopback(name) for name in host.split(","))


def _is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
