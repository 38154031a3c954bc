"""Calling the API as someone."""

import json

from django.test import Client

from pipebeat.accounts.tokens import create_token

ROOT = "/api/v1"
ORDERS = "/pipelines/sales/orders"
READ = {"type": "read_file", "path": "orders.csv"}


class ApiClient:
    def __init__(self, actor, **limits):
        self.token, self.secret = create_token(actor, actor.user, "tests", **limits)
        self.client = Client(headers={"Authorization": f"Bearer {self.secret}"})

    def send(self, call, body=None, **extra):
        """`call` is like "GET /runs". A body that is not text or bytes goes as JSON."""
        method, path = call.split(" ", 1)
        content = body if isinstance(body, str | bytes) else "" if body is None else json.dumps(body)
        return self.client.generic(method, ROOT + path, content, "application/json", **extra)

    def __call__(self, call, body=None, **extra):
        """The JSON of a call that must succeed."""
        response = self.send(call, body, **extra)
        assert response.status_code < 300, response.text
        return response.json() if response.content else None

    def refusal(self, call, body=None, **extra):
        """The status and the field."""
        response = self.send(call, body, **extra)
        assert set(response.json()) == {"code", "message", "field"}, response.text
        return response.status_code, response.json()["field"]

    def pages(self, path):
        found, after = [], ""
        while after is not None:
            page = self(f"GET {path}&after={after}")
            found, after = [*found, page["items"]], page["next"]
        return found
