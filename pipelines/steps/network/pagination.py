"""Decides after each page whether the records are complete, and builds the request for the next page."""

from dataclasses import replace
from typing import Any

from pipelines.connectors.http.url_scope import UrlScope
from pipelines.errors import StepError
from pipelines.steps.network.nested_collections import check_nested_collections
from pipelines.steps.network.page_content import MISSING, MetadataField, PageContent, get_nested_value, split_path
from pipelines.steps.network.page_download import Page
from pipelines.steps.network.page_errors import check_for_error
from pipelines.steps.network.page_progress import OverlappingPageError, ReadProgress, RepeatedPageError
from pipelines.steps.network.page_request import PageRequest
from pipelines.steps.network.page_signals import PageSignals
from pipelines.steps.network.paging_strategies import Strategy, create_configured_strategy, infer_strategies
from pipelines.steps.network.read_options import HttpReadOptions

_PAGING_HINT = "Set `paging` to cursor, page or offset, with `page_parameter`; or to none, for the first page only."


class Paginator:
    def __init__(self, step: HttpReadOptions, scope: UrlScope, base_request: PageRequest) -> None:
        self.step, self.scope, self.base_request = step, scope, base_request
        self.page_count = 0
        self.next_request: PageRequest | None = base_request
        self._records_path = None if step.records is None else split_path(step.records)
        self._strategy = create_configured_strategy(step, base_request)
        self._is_inferred = self._strategy is None
        self._untried_strategies: list[Strategy] = []
        self._strategy_errors: list[StepError] = []
        self._progress: ReadProgress
        self._evidence: MetadataField | None = None  # the field that announced the next page, if any did
        self.is_speculative = False  # whether only the first page's record count suggests a second page
        self._position: Any = None  # the link or parameter value in `next_request`
        if self._strategy and self._strategy.kind in ("page", "offset"):
            self._set_next_request(self._strategy, self._strategy.start)

    def accept_page(self, page: Page) -> PageContent:
        """Validate `page` and set `next_request`, which is None after the last page."""
        assert self.next_request is not None
        content = PageContent(page, self.step, self._records_path)
        check_for_error(content)
        if self.step.paging == "none":
            self.page_count, self.next_request = 1, None
            return content
        signals = PageSignals(content, self.next_request.parameters, self._progress.total if self.page_count else None)
        if page.number == 1:
            self._progress = ReadProgress(signals, self._strategy)
        else:
            is_guess = page.number == 2 and self._strategy and self._strategy.is_guess
            if is_guess and self._evidence and not content.record_count:
                raise StepError("Page 2 has no records.")
            if is_guess:
                self._progress.check_second_page(content)
            self._progress.add_page(signals, is_announced=self._evidence is not None)
        self.page_count, self._evidence = page.number, self._find_evidence_of_more()
        if self._strategy and self._strategy.must_repeat and content.record_count:
            raise StepError(
                "The response has more pages, and `page=1` is not the first. Set `paging: page` and `first_page: 0`."
            )
        check_nested_collections(content)
        has_next_page = bool(self._evidence) or self._should_probe()
        self.is_speculative = not has_next_page and self._may_be_capped()
        if has_next_page or self.is_speculative:
            if content.record_count:
                self._records_path = content.records_path
            self._prepare_next_request()
        else:
            self.next_request = None
        return content

    def switch_strategy(self, error: StepError) -> None:
        """Handle `error` from the next page: set `next_request` by another inferred strategy, or raise."""
        if not (self._is_inferred and self.page_count == 1 and self._strategy and self._strategy.kind != "link"):
            raise error
        if not isinstance(error, RepeatedPageError):
            self._strategy_errors.append(StepError(f"With the parameter {self._strategy.parameter!r}: {error}"))
        self.is_speculative &= not isinstance(error, OverlappingPageError)
        if not self._untried_strategies and self.is_speculative:
            self.next_request = None
            return
        if not self._untried_strategies:
            raise self._create_incomplete_error(str(next(iter(self._strategy_errors), ""))) from None
        self._strategy = self._untried_strategies.pop(0)
        self._prepare_next_request()

    def _find_evidence_of_more(self) -> MetadataField | None:
        """Return the field by which the response says that records are missing."""
        progress, signals = self._progress, self._progress.latest
        if field := progress.find_unmet_total() or signals.find_more_flag() or progress.find_unmet_page_count():
            return field
        if self.page_count > 1 and not signals.content.record_count and progress.is_total_conclusive():
            return None  # some APIs link to a next page without end
        if signals.has_end_flag():
            return next((link for link in signals.links if link.is_header), None)
        fields, kind = signals.links + signals.cursors, self._strategy.kind if self._strategy else None
        if self.step.next_field and self._get_next_field_value() is not MISSING:
            value = self._read_next_field()
            fields = [] if value is None else [MetadataField((self.step.next_field,), value)]
        elif self._is_inferred and kind in (None, "cursor") and not self._has_implicit_end():
            fields += signals.possible_cursors
        # Some APIs always return a next position, and mark the end by an empty page that does not advance it.
        is_stationary = bool(fields) and (kind in ("page", "offset") or fields[0].value == self._position)
        return None if is_stationary and not signals.content.record_count else next(iter(fields), None)

    def _has_implicit_end(self) -> bool:
        signals = self._progress.latest
        # If the options say that there are pages, a total that equals the first page's count may be only that page's.
        is_total_reached = (self._is_inferred or self.page_count > 1) and self._progress.is_total_conclusive()
        return signals.has_null_next_field() or bool(signals.page_count) or is_total_reached

    def _should_probe(self) -> bool:
        """Whether to request another page, although the response says neither that one exists nor that none does."""
        signals, content = self._progress.latest, self._progress.latest.content
        if signals.has_end_flag() or self._has_implicit_end():
            return False
        if self._strategy is None:
            has_unknown_page_size = signals.page is not None and signals.page_size is None
            is_paginated = signals.is_page_full() or (has_unknown_page_size and content.record_count > 0)
            return is_paginated and not content.is_single_record
        if self._strategy.kind not in ("page", "offset") or not content.record_count:
            return False
        # Only the server's own page size shows that a page is short, because it may cap the requested one.
        return not (self._is_inferred and signals.page_size and content.record_count < signals.page_size.value)

    def _may_be_capped(self) -> bool:
        """Whether a first page without any sign of its end has as many records as APIs commonly return at most."""
        signals = self._progress.latest
        if self._strategy or signals.has_end_flag() or self._has_implicit_end():
            return False
        return signals.has_common_page_size()

    def _prepare_next_request(self) -> None:
        signals, content = self._progress.latest, self._progress.latest.content
        if content.is_json and content.records_path is None:
            raise self._create_incomplete_error("It has no list of records; `records` selects one.")
        if content.is_json and content.records_value is MISSING and content.page.size:
            raise StepError(f"The response has no field {self.step.records!r}, which `records` names.")
        if self._strategy is None:
            if not (strategies := infer_strategies(signals, self.base_request)):
                if self.is_speculative:
                    self.next_request = None
                    return
                raise self._create_incomplete_error()
            self._strategy, *self._untried_strategies = strategies
        elif self.page_count > 1 and not content.record_count and self._find_position(self._strategy) == self._position:
            raise self._create_incomplete_error("The page is empty, and refers to itself as the next.")
        if (position := self._find_position(self._strategy)) is None:
            is_field_missing = self.step.next_field and self._get_next_field_value() is MISSING
            raise self._create_incomplete_error(
                f"It has no field {self.step.next_field!r}." if is_field_missing else ""
            )
        self._set_next_request(self._strategy, position)

    def _set_next_request(self, strategy: Strategy, position: Any) -> None:
        self._position = position
        if strategy.kind == "link":
            page_url = self._progress.latest.content.page.url
            url = self.scope.resolve_link(page_url, str(position), "The link to the next page")
            self.next_request = replace(self.base_request, url=url)
        else:
            self.next_request = self.base_request.with_parameter(strategy.parameter, strategy.location, position)

    def _find_position(self, strategy: Strategy) -> Any:
        """Return the link or the parameter value for the next page, or None if the latest page does not give one."""
        signals, content = self._progress.latest, self._progress.latest.content
        if self.step.next_field:
            return self._read_next_field()
        if strategy.kind == "link":
            return signals.links[0].value if signals.links else None
        if strategy.kind == "cursor":
            fields = signals.cursors + signals.possible_cursors
            return next((field.value for field in fields if field.path == strategy.field_path), None)
        if not content.record_count:
            return None
        if strategy.kind == "last_id":
            return content.record_ids[-1] if content.record_ids else None
        return strategy.start + (self.page_count if strategy.kind == "page" else self._progress.count_records())

    def _get_next_field_value(self) -> Any:
        name, content = str(self.step.next_field), self._progress.latest.content
        document = content.page.document if content.is_json else None
        values = (get_nested_value(document, keys) for keys in ((name,), split_path(name)))
        header_value = content.page.headers.get(name, MISSING) if name.isascii() else MISSING
        return next((value for value in values if value is not MISSING), header_value)

    def _read_next_field(self) -> Any:
        if isinstance(value := self._get_next_field_value(), dict | list):
            name = self.step.next_field
            raise StepError(f"`next_field` must name a text or a number, but {name!r} contains several values.")
        return None if value is MISSING or value is False or value == "" else value

    def _create_incomplete_error(self, detail: str = "") -> StepError:
        cause, hints = "may not be the last", [detail, _PAGING_HINT]
        if evidence := self._evidence:
            value = str(evidence.value).lower() if isinstance(evidence.value, int) else "set"
            cause = f"shows that there are more pages ({evidence.label} is {value})"
            name = evidence.path[0] if evidence.is_header else evidence.label
            hints.append(f"If {name} is not about pagination, add it to `ignore_fields`.")
        return StepError(
            f"Page {self.page_count} {cause}, but no more could be read after {self._progress.count_records():,} "
            f"records. {' '.join(filter(None, hints))}"
        )
