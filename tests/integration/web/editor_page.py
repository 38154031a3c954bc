"""Page object that fills and submits the editor's form as a browser does."""

import json
from html.parser import HTMLParser

from django.http import QueryDict
from django.test import Client
from django.urls import reverse


class FormDataParser(HTMLParser):
    """Collects in `data` the form data that a browser would submit for `html`."""

    def __init__(self, html):
        super().__init__()
        self.data, self._is_template, self._select, self._textarea = QueryDict(mutable=True), False, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes_by_name = dict(attributes)
        name, value = attributes_by_name.get("name"), attributes_by_name.get("value") or ""
        self._is_template |= tag == "template"
        if self._is_template or "disabled" in attributes_by_name:
            return
        if tag == "input" and name and attributes_by_name.get("type") in ("checkbox", "radio"):
            if "checked" in attributes_by_name:
                self.data.appendlist(name, value or "on")
        elif tag == "input" and name:
            self.data.appendlist(name, value if attributes_by_name.get("type") == "hidden" else value.replace("\n", ""))
        elif tag == "select":
            self._select = name, []
        elif tag == "option" and self._select:
            self._select[1].insert(0 if "selected" in attributes_by_name else len(self._select[1]), value)
        elif tag == "textarea":
            self._textarea = name, []

    def handle_data(self, text):
        if self._textarea:
            self._textarea[1].append(text)

    def handle_endtag(self, tag):
        self._is_template &= tag != "template"
        if self._select and tag == "select":
            self.data.appendlist(self._select[0], next(iter(self._select[1]), ""))
            self._select = None
        elif self._textarea and tag == "textarea":
            text = "".join(self._textarea[1]).removeprefix("\n")
            self.data.appendlist(self._textarea[0], text.replace("\n", "\r\n"))
            self._textarea = None


class EditorPage:
    def __init__(self, actor, pipeline=None, url=None):
        self.client, self.url = Client(), url or reverse("pipeline_edit", args=[pipeline.pk])
        self.client.force_login(actor.user)
        self.response = self.client.get(self.url)
        self.data = FormDataParser(self.response.text).data

    @property
    def text(self):
        return self.response.text

    @property
    def draft(self):
        return json.loads(self.data["draft"])

    def alter_draft(self, **values):
        self.data["draft"] = json.dumps(self.draft | values)

    def submit_action(self, action, **inputs):
        """Click the button whose value is `action`. `option_path="a"` fills the input named `option-path`."""
        form_data = dict(self.data.lists()) | {
            name.replace("option_", "option-"): value for name, value in inputs.items()
        }
        self.response = self.client.post(self.url, form_data | {"do": action}, headers={"HX-Request": "true"})
        if "HX-Redirect" not in self.response:
            self.data = FormDataParser(self.response.text).data
        return self
