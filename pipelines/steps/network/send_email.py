import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from pipelines.connectors.smtp import Smtp, parse_addresses
from pipelines.errors import InvalidInputError, StepError
from pipelines.fields import ConnectionName, Texts
from pipelines.formats.options import FORMATS_BY_EXTENSION, WriteOptions
from pipelines.steps.base import UnrepeatableStep
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.effects import RecordedEffect
from pipelines.steps.parameters import Parameter

MAX_STEM_CHARACTERS = 60  # at up to 4 bytes each, this fits the file name limit of 255 bytes


class SendEmail(UnrepeatableStep):
    """Send an e-mail, with the table attached."""

    label = "Send an e-mail"
    group = "Destinations"

    type: Literal["send_email"]
    connection: ConnectionName
    """An SMTP connection."""
    to: Texts = Field(min_length=1)
    """The recipients' addresses."""
    cc: Texts = []
    """Addresses that get a copy."""
    bcc: Texts = []
    """Addresses that get a copy which the others do not see."""
    subject: str | None = None
    """By default, the pipeline's name and the date."""
    body: str = ""
    """The message, as plain text."""
    attach: Literal["xlsx", "csv", "json", "parquet", "none"] | None = None
    """The attachment's format. By default the one that `file_name` ends in, or else Excel."""
    file_name: str | None = Field(None, min_length=1)
    """The attachment's name. By default, the pipeline's name and the date."""
    skip_if_empty: bool = False
    """Send nothing when the table has no rows."""

    def check(self, declared: Mapping[str, Parameter]) -> None:
        for option in ("to", "cc", "bcc"):
            try:
                parse_addresses(text for text in getattr(self, option) if "${" not in text)
            except StepError as error:
                raise InvalidInputError(str(error), option) from None

    @property
    def records_effect(self) -> bool:
        return True

    @property
    def consumes_rows(self) -> bool:
        return self.attach != "none"

    def run(self, ctx: StepContext) -> None:
        effect = ctx.host.open_effect(self.step_id)
        if input_ctx := effect.select_input():
            self._send_message(input_ctx, effect)

    def _send_message(self, ctx: StepContext, effect: RecordedEffect[StepContext]) -> None:
        server = get_connection(ctx, self.connection, Smtp)
        if self.skip_if_empty and not ctx.tables.count_rows():
            ctx.log.info("The table has no rows, so no e-mail is sent.")
            return
        to, cc, bcc = (parse_addresses(map(ctx.fill, texts)) for texts in (self.to, self.cc, self.bcc))
        subject = ctx.fill(self.subject) if self.subject else f"{ctx.pipeline} {ctx.date}"
        ctx.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ctx.scratch) as directory:
            attachments = [] if self.attach == "none" else [self._write_attachment(ctx, Path(directory))]
            body = ctx.fill(self.body)
            with effect.record_around():
                server.send(to, subject, body, attachments, cc=cc, bcc=bcc)
        ctx.log.info("Sent %r to %s.", subject, ", ".join([*to, *cc, *bcc]))

    def _write_attachment(self, ctx: StepContext, directory: Path) -> Path:
        from pipelines.steps.files.table_writer import dump_table

        if not ctx.tables.has_current:
            raise StepError("There is no table to attach. Put a step that reads one first, or set `attach: none`.")
        name = ctx.fill(self.file_name) if self.file_name else f"{ctx.pipeline}-{ctx.date}"
        file = Path(re.sub(r'[\x00-\x1f/\\:*?"<>|]', "-", name).strip(". ") or "table")
        format_by_suffix = FORMATS_BY_EXTENSION.get(file.suffix.lower())
        format = self.attach or format_by_suffix or "xlsx"
        stem = file.stem if format_by_suffix else file.name
        path = directory / f"{stem[:MAX_STEM_CHARACTERS]}{file.suffix if format_by_suffix == format else f'.{format}'}"
        dump_table(ctx, ctx.tables.current, path, format, WriteOptions(escape_formulas=True))
        return path
