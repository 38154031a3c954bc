"""Downloads all pages of an API response and passes them to the file reader."""

import codecs
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipelines.connectors.http.client import HttpClient
from pipelines.connectors.http.errors import AccessDeniedError, RequestFailedError
from pipelines.errors import StepError
from pipelines.formats.raw_table import SourceFile
from pipelines.steps.context import StepContext
from pipelines.steps.files.table_reader import load_files
from pipelines.steps.network.page_content import PageContent
from pipelines.steps.network.page_download import BINARY_FORMATS, Page, download_page
from pipelines.steps.network.page_request import PageRequest
from pipelines.steps.network.pagination import Paginator
from pipelines.steps.network.read_options import HttpReadOptions


def read_pages(ctx: StepContext, step: HttpReadOptions) -> None:
    ctx.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as directory, step.create_client(ctx) as client:
        base_request = PageRequest(step.build_url(ctx, client), step.build_request(ctx, step.method))
        paginator, files, option_overrides = Paginator(step, client.scope, base_request), list[Path](), dict[str, str]()
        for content in _fetch_pages(ctx, step, client, paginator, Path(directory)):
            page, records_path = content.page, content.records_path or ()
            if not content.is_json:
                files.append(page.file)
            elif page.number == 1 and paginator.next_request is None:
                if step.records is None and records_path and (content.has_auxiliary_lists or not content.records):
                    option_overrides["records"] = ".".join(records_path)
                files.append(page.file)
            elif content.record_count:
                _append_page(page, files)
                option_overrides["records"] = ".".join(["page", *records_path])
        if paginator.is_speculative:
            ctx.log.warning(
                "The response has exactly %d records, and no common parameter returns more. If the API limits its "
                "responses, set `paging` and `page_parameter`. If it is complete, set `paging: none`.",
                content.record_count,
            )
        if not files and records_path:
            option_overrides["records"] = ".".join(records_path)
        if page.format not in BINARY_FORMATS:
            option_overrides["encoding"] = "utf-8"
        if page.number > 1:
            ctx.log.info("Read %d pages.", page.number)
        names = [
            f"part {part_number} of the response" if files[1:] else "the response"
            for part_number in range(1, len(files) + 1)
        ]
        options = step.model_copy(update=option_overrides)
        load_files(ctx, files or [page.file], page.format, options, names=names or ["the response"])


def _fetch_pages(
    ctx: StepContext, step: HttpReadOptions, client: HttpClient, paginator: Paginator, directory: Path
) -> Iterator[PageContent]:
    remaining_bytes = step.max_megabytes * 1_000_000
    format: str | None = step.format
    while (request := paginator.next_request) is not None:
        page_number = paginator.page_count + 1
        name = "the response" if page_number == 1 else f"page {page_number} of the response"
        target = SourceFile(directory / str(page_number), name, ctx.log)
        try:
            page = client.send_request(
                request.url, request.request, partial(download_page, step, page_number, target, format, remaining_bytes)
            )
            content = paginator.accept_page(page)
        except StepError as error:
            # A server may deny a guessed parameter, such as one that invalidates the URL's signature.
            is_probe_denied = paginator.is_speculative and isinstance(error, AccessDeniedError)
            if isinstance(error, RequestFailedError) and not is_probe_denied:
                raise
            if paginator.page_count == page_number:  # the page is valid, so its request was correct
                raise
            paginator.switch_strategy(error)
            continue
        remaining_bytes, format = remaining_bytes - page.size, page.format
        # A trailing empty page that only signals the end does not count.
        if page_number > step.max_pages and (paginator.next_request or content.record_count):
            raise StepError(
                f"There are more than {step.max_pages:,} pages. Increase `max_pages`, or request larger pages."
            )
        yield content


def _append_page(page: Page, files: list[Path]) -> None:
    """Append `page` to one JSON Lines file, because the reader runs several queries per file."""
    if not files:
        files.append(page.file.with_suffix(".pages"))
    with files[-1].open("ab") as file:
        file.write(b'{"page":' + page.file.read_bytes().removeprefix(codecs.BOM_UTF8) + b"}\n")
    page.file.unlink()
