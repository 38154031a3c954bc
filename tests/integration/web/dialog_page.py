"""Fills in and sends the Schedule Pipeline dialog as a browser would."""

import html
import re

from tests.integration.web.clients import build_url, make_client
from tests.integration.web.editor_page import Fields

IN_DIALOG = {"HX-Request": "true", "HX-Target": "dialog"}


class Dialog:
    def __init__(self, actor, schedule=None, **query):
        self.client, self.schedule = make_client(actor), schedule
        self.url = build_url("schedule_edit", schedule) if schedule else build_url("schedule_add", **query)
        self._take(self.client.get(self.url, headers=IN_DIALOG))

    def save(self, **typed):
        """Whether it was accepted."""
        response = self.client.post(self.url, self._with(typed), headers=IN_DIALOG)
        if "HX-Redirect" not in response:
            self._take(response)
        return "HX-Redirect" in response

    def preview(self, **typed):
        address = build_url("schedule_preview", **({"schedule": self.schedule.pk} if self.schedule else {}))
        return html.unescape(self.client.post(address, self._with(typed)).text)

    @property
    def tab(self):
        return re.search(r'aria-controls="schedule-panel-(\w+)"\s+aria-selected="true"', self.text)[1]

    def error_at(self, control):
        return html.unescape(re.search(rf'id="schedule-{control}_error".*?</span>(.*?)</p>', self.text)[1])

    def _with(self, typed):
        return dict(self.data.lists()) | typed

    def _take(self, response):
        assert response.status_code == 200
        self.text, self.data = response.text, Fields(response.text).data
