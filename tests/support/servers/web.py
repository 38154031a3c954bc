"""An HTTP server on the loopback address that records requests and returns configured responses."""

import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """`body` is sent unchanged if it is bytes or str, and as JSON otherwise. A header that is None is omitted."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class WebServer:
    """Set `routes[path]` to a `Response`, to JSON data, or to a function that maps a `Request` to either."""

    def __init__(self, tls=None):
        """Serves HTTPS if `tls`, an SSL context, is given."""
        self.routes, self.requests, self._tls = {}, [], tls

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None  # ignore clients that disconnect early
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def handle_request(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, Response("No such page", 404))
        response = route(request) if callable(route) else route
        return response if isinstance(response, Response) else Response(response)


def respond_in_sequence(*responses):
    """Return a route that returns `responses` in order, and then repeats the last."""
    pending = list(responses)
    return lambda request: pending.pop(0) if pending[1:] else pending[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve_request(self):
        path, _, query = self.path.partition("?")
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.owner.handle_request(
            Request(self.command, path, dict(parse_qsl(query)), self.headers, request_body)
        )
        body, headers = response.body, response.headers
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve_request

    def log_message(self, *arguments):
        pass
