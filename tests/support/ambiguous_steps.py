"""Plug-in steps that raise `AmbiguousInputError`. `register_plugin_steps` installs them under a directory."""

import time
from typing import Literal

from pipelines.errors import AmbiguousInputError, StepError
from pipelines.fields import ConnectionName, Options
from pipelines.steps.base import Step
from pipelines.steps.files.storage_lookup import open_storage
from pipelines.steps.network.read_http import ReadHttp

ENTRY_POINTS = f"""[pipebeat.steps]
ambiguous_query = {__name__}:AmbiguousQuery
ambiguous_http = {__name__}:AmbiguousHttp
ambiguous_download = {__name__}:AmbiguousDownload
"""


def register_plugin_steps(directory):
    """The caller adds `directory` to the import path."""
    metadata_directory = directory / "ambiguous_steps-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: ambiguous-steps\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)


class Ambiguity(Options):
    option: str
    values: list[str]


class AmbiguousQuery(Step):
    """Requires each option in `ambiguities`, and then runs the query that their values select."""

    label = "Ambiguous query"
    group = "Transformations"

    type: Literal["ambiguous_query"]
    ambiguities: list[Ambiguity] = []
    queries: dict[str, str] = {}  # by the options' values, joined with "/"; `{input}` is the current table
    encoding: str | None = None
    order: str | None = None

    def run(self, ctx):
        for ambiguity in self.ambiguities:
            if getattr(self, ambiguity.option) in (None, "rejected"):
                candidates = [{ambiguity.option: value} for value in ambiguity.values]
                raise AmbiguousInputError(f"Set `{ambiguity.option}`.", candidates)
        key = "/".join(getattr(self, ambiguity.option) for ambiguity in self.ambiguities)
        if key == "blocking":
            time.sleep(600)
        if key not in self.queries:
            raise StepError(f"There is no query for {key!r}.")
        ctx.log.warning("Used %s.", key)
        ctx.tables.replace(self.queries[key].format(input=ctx.tables.current if ctx.tables.has_current else ""))


class AmbiguousHttp(ReadHttp):
    """Reads all pages, and then requires the type of the column `code`."""

    type: Literal["ambiguous_http"]

    def run(self, ctx):
        super().run(ctx)
        with self.create_client(ctx):  # which re-raises the error, as it does for a reader
            if "code" not in self.types:
                raise AmbiguousInputError("Set `types`.", [{"types": {"code": name}} for name in ("text", "integer")])


class AmbiguousDownload(Step):
    """Decodes `in.txt`. Without `encoding` it empties the remote file, which reveals a second download."""

    label = "Ambiguous download"
    group = "Sources"

    type: Literal["ambiguous_download"]
    connection: ConnectionName
    encoding: str | None = None

    def run(self, ctx):
        ctx.scratch.mkdir(parents=True, exist_ok=True)
        with open_storage(ctx, self.connection) as storage:
            storage.download_file("in.txt", local_path := ctx.scratch / "in.txt")
            if self.encoding is None:
                storage.upload_file(ctx.files / "empty.txt", "in.txt", lambda: None)
                raise AmbiguousInputError("Set `encoding`.", [{"encoding": "cp1251"}])
        ctx.tables.replace("SELECT $text AS text", {"text": local_path.read_text(self.encoding)})
