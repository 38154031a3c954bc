import ssl

import kombu
import pytest

from pipebeat import config
from pipelines.errors import InvalidInputError


@pytest.mark.parametrize("query", ["", "?ssl_ca_certs=/ca.pem"])
def test_the_broker_checks_the_certificate_of_a_tls_redis(monkeypatch, query):
    monkeypatch.setenv("PIPEBEAT_REDIS_URL", f"rediss://redis.invalid:6380/0{query}")
    assert kombu.Connection(config.get_broker_url()).ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/x", "host=db password=hunter2", "postgres://me:hunter2/x@db/x"])
def test_a_bad_database_url_is_refused_without_showing_its_password(monkeypatch, url):
    monkeypatch.setenv("PIPEBEAT_DATABASE_URL", url)
    with pytest.raises(InvalidInputError, match="PIPEBEAT_DATABASE_URL") as refusal:
        config.get_database_url()
    assert "hunter2" not in str(refusal.value)
