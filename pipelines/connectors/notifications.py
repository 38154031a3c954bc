import logging
import re
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr, field_validator

from pipelines.connectors.base import Connection
from pipelines.errors import StepError
from pipelines.fields import Duration


class Apprise(Connection):
    """A channel for alerts: Slack, Teams, PagerDuty or any other service that Apprise knows."""

    kind = "apprise"
    label = "Chat or pager (Apprise)"

    url: SecretStr
    """An Apprise URL, such as `slack://TokenA/TokenB/TokenC` or `pagerduty://IntegrationKey@ApiKey`."""
    timeout: Duration = timedelta(seconds=30)
    """How long a notification may take."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: SecretStr) -> SecretStr:
        if not re.match(r"[\w+.-]+://", text := url.get_secret_value().strip()):
            raise ValueError("`url` must start with the service's name, such as slack://.")
        return SecretStr(text)

    def list_plain_secrets(self) -> list[str]:
        """Any long URL segment may be a token, which the service's endpoint or response can contain."""
        url = self.url.get_secret_value()
        segments = [segment for segment in re.split(r"[/:@?&=]", url.partition("://")[2]) if len(segment) >= 8]
        passwords = re.findall(r"://[^/:@]*:([^/@]+)@", url)
        return [url, *segments, *passwords, *map(unquote, segments + passwords)]

    def test(self) -> str:
        self.notify("Test from Pipebeat", "This connection works.")
        return "A test notification was sent."

    def notify(self, title: str, body: str) -> None:
        import apprise

        # Both libraries log URLs that contain tokens.
        logging.getLogger("apprise").propagate = False
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        service = apprise.Apprise.instantiate(self.url.get_secret_value())
        if service is None:
            raise StepError("Apprise cannot use this URL. Check the service's name and the tokens in `url`.")
        result: Any = apprise.Apprise(service).notify(
            body or title,
            title,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=self.timeout.total_seconds(),
            log_level=logging.WARNING,
        )
        if not result:
            causes = " ".join(entry.message for entry in result.logs())
            raise self.create_error(f"{service.service_name} did not accept the notification. {causes}".strip())
