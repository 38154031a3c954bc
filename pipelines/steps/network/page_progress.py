"""Tracks the pages read so far: checks each against the earlier ones, and compares the counts with declared totals."""

from pipelines.errors import StepError
from pipelines.steps.network.page_content import MISSING, RECORD_KEYS, MetadataField, PageContent, normalize_key
from pipelines.steps.network.page_signals import PageSignals
from pipelines.steps.network.paging_strategies import Strategy, find_start_position


class RepeatedPageError(StepError):
    """The server ignored the pagination parameter."""


class OverlappingPageError(StepError):
    """The page has both new and repeated records."""


class ReadProgress:
    def __init__(self, first_page: PageSignals, strategy: Strategy | None) -> None:
        self.latest = first_page
        self.page_count = 1
        self.total = first_page.total  # the largest that any page has declared
        self._earlier_record_count = 0
        self._digests: set[bytes] = set()
        starts = {kind: field.value for kind in ("page", "offset") if (field := find_start_position(first_page, kind))}
        starts |= {strategy.kind: strategy.start} if strategy else {}
        self._first_page_number: int = starts.get("page", 1)
        # The records before the first page, or None if unknown. A start of 1 may be the first record or page.
        self._skipped_count: int | None = 0
        if starts.get("offset", 0) > 1:
            self._skipped_count = starts["offset"]
        elif self._first_page_number > 1:
            page_size = first_page.page_size
            self._skipped_count = (self._first_page_number - 1) * page_size.value if page_size else None

    def add_page(self, signals: PageSignals, is_announced: bool) -> None:
        """`is_announced` is whether the previous page said that this one exists. Changes nothing if it raises."""
        _check_has_records(signals.content, self.latest.content, is_announced)
        if signals.content.record_count:
            self._check_for_repetition(signals.content)
        self._digests.add(self.latest.content.digest)
        self._earlier_record_count += self.latest.content.record_count
        self.page_count, self.latest = self.page_count + 1, signals
        if signals.total and (self.total is None or signals.total.value > self.total.value):
            self.total = signals.total

    def check_second_page(self, content: PageContent) -> None:
        """A server that ignores a guessed parameter repeats the records, but their values and order may change."""
        keys = content.list_record_keys()
        if 2 * len(set(self.latest.content.list_record_keys()).intersection(keys)) > len(keys):
            raise RepeatedPageError("Page 2 has the records of page 1.")

    def count_records(self) -> int:
        return self._earlier_record_count + self.latest.content.record_count

    def find_unmet_total(self) -> MetadataField | None:
        content = self.latest.content
        if self.total is None or self._skipped_count is None or content.step.records == ".":
            return None
        record_count = self.count_records()
        if content.is_json and content.is_single_record:
            # Its records may be a list of ids, or an object that is keyed by id.
            sizes = (
                len(value)
                for key, value in content.envelope.items()
                if isinstance(value, list) or (isinstance(value, dict) and key in RECORD_KEYS)
            )
            record_count = max(sizes, default=record_count if self.total.is_header else self.total.value)
        return self.total if self._skipped_count + record_count < self.total.value else None

    def find_unmet_page_count(self) -> MetadataField | None:
        if (declared := self.latest.page_count) is None:
            return None
        if normalize_key(declared.path[-1]) in ("lastpage", "maxpage"):  # a page number, which may count from 0
            read_count = self._first_page_number + self.page_count - 1
        else:
            read_count = max(self._first_page_number, 1) + self.page_count - 1
        # If the last declared page is empty, the server counts from 0 and one page was skipped.
        read_count -= self.page_count > 1 and not self.latest.content.record_count
        return declared if read_count < declared.value else None

    def is_total_conclusive(self) -> bool:
        """Whether reaching `total` proves completeness. A `count` may be that of one page."""
        if self.total is None or self._skipped_count is None:
            return False
        is_overall = self.page_count > 1 or "total" in self.total.label.lower()
        return is_overall and self.total.value == self._skipped_count + self.count_records()

    def _check_for_repetition(self, content: PageContent) -> None:
        previous, page_number = self.latest.content, content.page.number
        if content.digest == previous.digest or content.digest in self._digests:
            raise RepeatedPageError(f"Page {page_number} is the same as an earlier one. Check the `paging` options.")
        if set(previous.record_ids).isdisjoint(content.record_ids):
            return
        previous_records = dict(zip(previous.record_ids, previous.records, strict=True))
        if any(
            previous_records.get(id) == record for id, record in zip(content.record_ids, content.records, strict=True)
        ):
            raise OverlappingPageError(
                f"Page {page_number} repeats a record of page {page_number - 1}. Either the data changed during "
                "the read, or the `paging` options are wrong."
            )


def _check_has_records(content: PageContent, previous: PageContent, is_announced: bool) -> None:
    page = content.page
    if not page.size:
        is_absent = is_announced or (content.is_json and page.status_code != 204)
    elif not content.is_json:
        is_absent = False
    elif (value := content.records_value) is None:
        is_absent = is_announced
    else:
        is_absent = value is MISSING or (isinstance(previous.records_value, list) and not isinstance(value, list))
    if is_absent:
        # The excerpt is one quotation, so that the redaction of hidden values also removes its numbers.
        excerpt = repr(page.file.read_text("utf-8", "replace")) if page.size < 1000 else f"{page.size:,} bytes"
        raise StepError(f"Page {page.number} has no list of records: {excerpt if page.size else 'it is empty'}.")
