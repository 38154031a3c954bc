"""Detects an error that an API reports in the body of a 2xx response."""

import json
import re
from contextlib import suppress
from typing import Any

from pipelines.errors import StepError
from pipelines.steps.network.page_content import (
    MAX_ERROR_DOCUMENT_BYTES,
    RECORD_KEYS,
    MetadataField,
    PageContent,
    normalize_key,
)

# All patterns match normalized keys.
_ERROR_KEY = re.compile(r"(err|errors?|fault|exception)(code|msg|messages?|description|response)?")
_SUCCESS_FLAG = re.compile(r"ok|(is)?(success(ful)?|succeeded)")
_FAILURE_FLAG = re.compile(r"(has|is)errors?|failed|timedout")
_STATUS_KEY = re.compile(r"(response|http)?(status|stat|code|statuscode)|result|response|type|object")
_MESSAGE_KEY = re.compile(r"messages?|(ret)?msg|detail|reason|note|information")
_CONTEXT_KEY = re.compile(r"(request|trace|correlation)?id|jsonrpc|timestamp|path|title|details|documentationurl|data")
_RESPONSE_KEYS = (_ERROR_KEY, _SUCCESS_FLAG, _FAILURE_FLAG, _STATUS_KEY, _MESSAGE_KEY, _CONTEXT_KEY)
_STATUS_CONTAINER = re.compile(r"meta(data)?|status|response(status|metadata|header)?|result|header")
_ERROR_STATUS = re.compile(
    r"(\w+_)?(error|fail(ed|ure)?|denied)|unauthorized|forbidden|partial|incomplete|false|over_\w+_limit|[45]\d\d"
    r"|invalid_\w+"
)
_CODE_KEY = re.compile(r"(ret|result|response)?code|status(code)?")
_SUCCESS_TEXT = re.compile(r"[01]0*|20\d0*|.*\b(ok|done|completed?)\b.*|.*succe.*|.*zero.*|no[ _].*", re.IGNORECASE)
_UNFINISHED_STATUSES = ("pending", "processing", "running", "queued", "in_progress")
_NO_ERROR_VALUES = {"", "0", "200", "ok", "none", "null", "false", "success", "no error"}


def check_for_error(content: PageContent) -> None:
    fields = [field for field in content.body_fields if _describes_response(field, content)]
    error_fields = list(filter(_reports_error, fields))
    if content.records_path and not content.records:
        error_fields += [
            field for field in fields if field.path[-1] == "status" and field.value in _UNFINISHED_STATUSES
        ]
    messages = [field for field in fields if _MESSAGE_KEY.fullmatch(normalize_key(field.path[-1]))]
    keys = set(map(normalize_key, content.envelope)) if isinstance(content.envelope, dict) else set()
    has_id = "id" in keys and "jsonrpc" not in keys
    has_data = not all(any(pattern.fullmatch(key) for pattern in _RESPONSE_KEYS) for key in keys)
    if content.is_single_record:
        is_declared_record = content.records_path == () or content.page.format == "jsonl"
        if has_id or (has_data and is_declared_record):
            return  # such as the record of a failed job
        is_success = any(str(field.value).lower() in ("ok", "success", "true", "200") for field in fields)
        if not (has_data or is_declared_record or is_success or "data" in keys):
            error_fields = error_fields or messages
    if has_id or (has_data and content.is_single_record and not messages):  # the record's status, not the request's
        error_fields = [field for field in error_fields if not _STATUS_KEY.fullmatch(normalize_key(field.path[-1]))]
    if not (error_fields or has_id) and any(field.value for field in messages) and _has_empty_payload(content):
        error_fields = _list_unknown_codes(fields, messages)
    error_fields += [field for field in content.body_fields if field.path == ("_shards", "failed") and field.value]
    # A filter such as `?status=failed` may be echoed.
    error_fields = [field for field in error_fields if content.page.url.params.get(field.path[-1]) != field.value]
    if error_fields := error_fields or _list_final_record_errors(content):
        excerpt = json.dumps({field.label: field.value for field in error_fields + messages}, ensure_ascii=False)
        raise StepError(
            f"Page {content.page.number} reports an error: {excerpt}. "
            f"If that is not an error, add {error_fields[0].label} to `ignore_fields`."
        )


def _has_empty_payload(content: PageContent) -> bool:
    if not content.is_single_record:
        return content.is_json and not content.records
    payload_keys = RECORD_KEYS | {"result"}
    return any(key.lower() in payload_keys and not value for key, value in content.envelope.items())


def _list_unknown_codes(fields: list[MetadataField], messages: list[MetadataField]) -> list[MetadataField]:
    """Each API has its own error codes. One with a message and no data is an error, unless either says otherwise."""
    codes = [field for field in fields if _CODE_KEY.fullmatch(normalize_key(field.path[-1]))]
    codes = [field for field in codes if type(field.value) in (int, str)]
    return [] if any(_SUCCESS_TEXT.fullmatch(str(field.value)) for field in codes + messages) else codes


def _list_final_record_errors(content: PageContent) -> list[MetadataField]:
    """A list may contain only an error, and a stream of JSON Lines may end with one."""
    page = content.page
    record: Any = None
    if page.format == "jsonl":
        with page.file.open("rb") as file, suppress(ValueError, RecursionError):
            file.seek(max(0, page.size - MAX_ERROR_DOCUMENT_BYTES))
            record = json.loads(file.read().rstrip().rpartition(b"\n")[2])
    elif content.is_json and content.envelope is None and page.size < 1000 and len(content.records) == 1:
        record = content.records[0]
    if not isinstance(record, dict):
        return []
    if not all(_ERROR_KEY.fullmatch(key) or _MESSAGE_KEY.fullmatch(key) for key in map(normalize_key, record)):
        return []
    fields = (MetadataField((key,), value) for key, value in record.items() if not content.step.is_ignored(key))
    return list(filter(_reports_error, fields))


def _describes_response(field: MetadataField, content: PageContent) -> bool:
    """Exclude the fields of unrelated objects, such as `last_build.status`."""
    parent_path = field.path[:-1]
    return parent_path == (content.records_path or ())[: len(parent_path)] or all(
        _STATUS_CONTAINER.fullmatch(normalize_key(key)) for key in parent_path
    )


def _reports_error(field: MetadataField) -> bool:
    key, value = normalize_key(field.path[-1]), field.value
    if _ERROR_KEY.fullmatch(key):
        if isinstance(value, dict):
            return any(child and str(child).lower() not in _NO_ERROR_VALUES for child in value.values())
        return bool(value) and str(value).lower() not in _NO_ERROR_VALUES
    if isinstance(value, dict | list):
        return False
    text = str(value).lower()
    if _SUCCESS_FLAG.fullmatch(key):
        return text in ("false", "0")
    if _FAILURE_FLAG.fullmatch(key):
        return text == "true"
    return bool(_STATUS_KEY.fullmatch(key) and _ERROR_STATUS.fullmatch(text))
