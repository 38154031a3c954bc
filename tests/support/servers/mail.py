"""An SMTP server on the loopback address that records the messages it receives."""

import asyncio
import email
import email.policy
import threading

from aiosmtpd.smtp import SMTP, AuthResult

from pipelines.connectors.smtp import Smtp


class MailServer:
    """Each of `messages` has its envelope's `recipients`. RCPT fails for `rejected_addresses`."""

    def __init__(self, login=None, tls=None):
        """`login` is the required (username, password), and `tls` an SSL context for STARTTLS."""
        self.messages, self.rejected_addresses = [], set()
        self.data_reply: str | None = "250 OK"  # None closes the connection instead
        self.data_reply_delay_seconds = 0.0
        self._login, self._tls = login, tls

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._loop.create_server(self._create_protocol, "127.0.0.1", 0))
        port = self._server.sockets[0].getsockname()[1]
        self.options = {"host": "127.0.0.1", "port": port, "security": "none", "sender": "pipebeat@example.com"}
        self.connection = Smtp(**self.options)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    def _create_protocol(self):
        return SMTP(
            self,
            hostname="mail.example.com",
            loop=self._loop,
            tls_context=self._tls,
            auth_required=bool(self._login),
            authenticator=self._authenticate,
        )

    def _authenticate(self, server, session, envelope, mechanism, credentials):
        return AuthResult(
            success=(credentials.login.decode(), credentials.password.decode()) == self._login, handled=False
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.rejected_addresses:
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.messages.append(message)
        await asyncio.sleep(self.data_reply_delay_seconds)
        if self.data_reply is None:
            server.transport.close()
        return self.data_reply
