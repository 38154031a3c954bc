import re
from base64 import b64encode
from collections.abc import Iterable
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, SecretStr, model_validator

from pipelines.connectors.base import UNTRUSTED_CERTIFICATE_HINT, Connection, reveal_secret
from pipelines.errors import OutcomeUnknownError, StepError, UnreachableError
from pipelines.fields import Duration, Texts

if TYPE_CHECKING:
    from collections.abc import Iterator
    from email.message import EmailMessage
    from smtplib import SMTP
    from ssl import SSLContext

DEFAULT_PORTS = {"starttls": 587, "tls": 465, "none": 25}
DATA_TERMINATION_TIMEOUT = timedelta(minutes=10)  # RFC 5321, section 4.5.3.2.6
_ADDRESS = re.compile(r"[A-Za-z0-9#$&'*+/=?^_`{|}~.-]+@[A-Za-z0-9.-]+")
_CONTENT_TYPES = {
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".csv": "text/csv",
    ".json": "application/json",
}


def parse_addresses(texts: str | Iterable[str]) -> list[str]:
    """Extract the unique addresses from `texts` such as `Sales <sales@example.com>, ops@example.com`."""
    addresses = []
    for text in [texts] if isinstance(texts, str) else texts:
        if line := text.replace(";", ",").strip(", "):
            parsed = [address for _, address in getaddresses([line])]
            if not line.isprintable() or not all(map(_ADDRESS.fullmatch, parsed)):
                raise StepError(f"{text!r} is not an e-mail address.")
            addresses += parsed
    return list(dict.fromkeys(addresses))


class Smtp(Connection):
    """A mail server, for reports and alerts."""

    kind = "smtp"
    label = "E-mail (SMTP)"

    host: str = Field(min_length=1)
    """The mail server's name."""
    port: int | None = Field(None, ge=1, le=65535)
    """By default 587 for `starttls`, 465 for `tls` and 25 for `none`."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is encrypted."""
    username: str | None = None
    """Leave it empty if the server needs no login."""
    password: SecretStr | None = None
    """The account's password."""
    sender: str
    """The From address, such as `Pipebeat <pipebeat@example.com>`."""
    allowed_domains: Texts = []
    """If given, mail goes only to addresses at these domains."""
    max_megabytes: int = Field(25, ge=1)
    """The maximum total size of a message's attachments."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for a response from the server. The acknowledgement of a message gets at least 10 minutes."""
    ca_file: str | None = None
    """A file of trusted certificates on the workers, for a server with a private certificate."""
    verify_certificate: bool = True
    """Check the server's certificate. Without the check, anyone on the network path can read the password and mail."""

    @model_validator(mode="after")
    def _validate_sender(self) -> Self:
        with suppress(StepError):
            if len(parse_addresses(self.sender)) == 1:
                return self
        raise ValueError("`sender` must be one e-mail address.")

    def list_plain_secrets(self) -> list[str]:
        if not (password := reveal_secret(self.password)):
            return []
        return [password, *(b64encode(text.encode()).decode() for text in (password, f"\0{self.username}\0{password}"))]

    def test(self) -> str:
        with self._open_session():
            return f"{self.host} responded" + (f" and accepted the login of {self.username}." if self.username else ".")

    def send(
        self,
        to: str | Iterable[str],
        subject: str,
        body: str,
        attachments: Iterable[Path] = (),
        *,
        cc: Iterable[str] = (),
        bcc: Iterable[str] = (),
    ) -> None:
        """Send to all recipients or to none, so that a retry delivers no duplicate.

        Raises `OutcomeUnknownError` if the server may have accepted the message. After any other error it has not.
        """
        address_headers = {"To": parse_addresses(to), "Cc": parse_addresses(cc)}
        recipients = list(dict.fromkeys([*address_headers["To"], *address_headers["Cc"], *parse_addresses(bcc)]))
        if not recipients:
            raise StepError("The e-mail has no recipient.")
        allowed_domains = {domain.lower().lstrip("@") for domain in self.allowed_domains}
        for address in recipients:
            if allowed_domains and address.rpartition("@")[2].lower() not in allowed_domains:
                domains = ", ".join(sorted(allowed_domains))
                raise StepError(f"`allowed_domains` permits e-mail only to {domains}, not to {address}.")
        message = self._build_message(address_headers, subject, body, list(attachments)).as_bytes()
        with self._open_session() as server:
            self._check_reply(server.mail(parse_addresses(self.sender)[0]), f"the sender {self.sender}")
            for address in recipients:
                self._check_reply(server.rcpt(address), f"the recipient {address}")
            self._send_data(server, message)

    def _send_data(self, server: "SMTP", message: bytes) -> None:
        """Replaces `SMTP.data`, whose errors do not show whether the end-of-data marker was sent."""
        self._check_reply(server.docmd("DATA"), "the message", expected_class=3)
        assert server.sock is not None
        server.sock.settimeout(max(self.timeout, DATA_TERMINATION_TIMEOUT).total_seconds())
        server.send(re.sub(rb"(?m)^\.", b"..", message).removesuffix(b"\r\n") + b"\r\n.\r\n")
        try:
            code, text = server.getreply()
        except OSError as error:
            code, text = -1, str(error).encode()
        if code // 100 not in (2, 4, 5):
            raise self.create_error(
                f"The message was sent to {self.host}, which did not acknowledge it "
                f"({text.decode(errors='replace')}). It may have been delivered.",
                OutcomeUnknownError,
            )
        self._check_reply((code, text), "the message")
        server.sock.settimeout(self.timeout.total_seconds())

    def _build_message(
        self, address_headers: dict[str, list[str]], subject: str, body: str, files: list[Path]
    ) -> "EmailMessage":
        from email.message import EmailMessage
        from email.policy import SMTP

        if (megabytes := sum(file.stat().st_size for file in files) / 1e6) > self.max_megabytes:
            raise StepError(f"The attachments total {megabytes:.1f} MB, but `max_megabytes` is {self.max_megabytes}.")
        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        message["From"] = self.sender
        for header, header_addresses in address_headers.items():
            if header_addresses:
                message[header] = ", ".join(header_addresses)
        message["Subject"] = _sanitize_header(subject)
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = make_msgid(domain=parse_addresses(self.sender)[0].rpartition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(body)
        for file in files:
            main_type, subtype = _CONTENT_TYPES.get(file.suffix.lower(), "application/octet-stream").split("/")
            message.add_attachment(file.read_bytes(), main_type, subtype, filename=_sanitize_header(file.name))
        return message

    def _check_reply(self, reply: tuple[int, bytes], description: str, expected_class: int = 2) -> None:
        code, text = reply
        if code // 100 != expected_class:
            reason = f"{code} {text.decode(errors='replace')}"
            raise self.create_error(f"Nothing was sent: {self.host} rejected {description} ({reason}).")

    def _create_ssl_context(self) -> "SSLContext":
        import ssl

        from pipelines.connectors.tls import create_ssl_context

        context = create_ssl_context(self.ca_file)
        if not self.verify_certificate:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    @contextmanager
    def _open_session(self) -> "Iterator[SMTP]":
        import smtplib
        import ssl

        port, timeout_seconds = self.port or DEFAULT_PORTS[self.security], self.timeout.total_seconds()
        try:
            if self.security == "tls":
                ssl_context = self._create_ssl_context()
                server: SMTP = smtplib.SMTP_SSL(self.host, port, timeout=timeout_seconds, context=ssl_context)
            else:
                server = smtplib.SMTP(self.host, port, timeout=timeout_seconds)
            with closing(server):
                if self.security == "starttls":
                    server.starttls(context=self._create_ssl_context())
                server.ehlo_or_helo_if_needed()
                if self.username:
                    server.login(self.username, reveal_secret(self.password))
                yield server
                # The message is already accepted, so a failed QUIT is ignored.
                with suppress(OSError):
                    server.quit()
        except smtplib.SMTPResponseException as error:
            text = (
                error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else error.smtp_error
            )
            raise self.create_error(f"The mail server {self.host} responded with {error.smtp_code} {text}") from None
        except ssl.SSLCertVerificationError as error:
            raise self.create_error(
                f"Cannot verify the certificate of {self.host}: {error}. {UNTRUSTED_CERTIFICATE_HINT}", UnreachableError
            ) from None
        except UnicodeError:
            raise StepError("The mail server's `host`, `username` and `password` must be ASCII.") from None
        except OSError as error:
            raise self.create_error(
                f"Cannot use the mail server {self.host}:{port}: {error}", UnreachableError
            ) from None


def _sanitize_header(text: str) -> str:
    # The header parser decodes RFC 2047 encoded words, which could contain a line break.
    return " ".join(text.split()).replace("=?", "= ?")
