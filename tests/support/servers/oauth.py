"""An OAuth 2 token endpoint for a `WebServer`. It rotates refresh tokens, and accepts only the latest tokens."""

import threading
from base64 import b64encode
from urllib.parse import parse_qsl

from tests.support.servers.web import Response

CLIENT_ID, CLIENT_SECRET, FIRST_REFRESH_TOKEN = "pipebeat", "s3cret-client", "s3cret-refresh-0"


class OAuthProvider:
    def __init__(self, token_server, api_server):
        self.issue_count, self.expires_in, self.accepts_basic = 0, 3600, True
        self.access_token, self.refresh_token, self.forms = None, FIRST_REFRESH_TOKEN, []
        self.options = {
            "base_url": f"{api_server.url}/v2",
            "authentication": "oauth2",
            "token_url": f"{token_server.url}/token",
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
        }
        self._lock = threading.Lock()
        token_server.routes["/token"] = self.issue_token

    def issue_token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        basic_header = "Basic " + b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        has_basic = self.accepts_basic and request.headers["Authorization"] == basic_header
        with self._lock:
            self.forms.append(form)
            if not has_basic and (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
                return Response({"error": "invalid_client", "got": form.get("client_secret")}, 401)
            if form["grant_type"] == "refresh_token" and form["refresh_token"] != self.refresh_token:
                return Response({"error": "invalid_grant"}, 400)
            self.issue_count += 1
            self.access_token = f"s3cret-access-{self.issue_count}"
            token = {"access_token": self.access_token, "expires_in": self.expires_in, "scope": "other"}
            if form["grant_type"] == "refresh_token":
                token["refresh_token"] = self.refresh_token = f"s3cret-refresh-{self.issue_count}"
            return token

    def protect_route(self, route):
        """Return a route that responds with 401 unless the request has the latest access token."""

        def serve_request(request):
            if (header := request.headers["Authorization"]) != f"Bearer {self.access_token}":
                return Response(f"Rejected {header}", 401)
            return route(request) if callable(route) else route

        return serve_request
