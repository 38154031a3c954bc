"""The vocabulary of pagination: the role of a response field, header or request parameter, by its name."""

import re
from functools import lru_cache

from pipelines.steps.network.page_content import normalize_key

_NOUN = "(?:items?|results?|records?|rows?|entries|elements|objects|hits|matches|docs|documents|data|resources)"
_POSITION = "(?:page|cursor|token|link|url|uri|href|offset|marker|batch)"
# A normalized key has the first role whose pattern matches it.
_ROLE_PATTERNS = {
    "has_more": rf"(?:has|is|are)?(?:more|additional|another)(?:{_NOUN}|pages?|available|exists?|incollection)*"
    rf"|hasmore.*|hasnext(?:{_NOUN}|{_POSITION})*|nextpage(?:exists|available)",
    "is_last": r"islast(?:page|batch)?|last(?:batch)?|endof(?:stream|list|results|data)|nomore.*",
    "is_truncated": rf"(?:is|{_NOUN})?(?:truncated|incomplete|partial)(?:{_NOUN}|search)?"
    r"|exceeded.*limit|limit(?:exceeded|reached)",
    "is_complete": r"(?:is)?(?:done|completed?|finished|exhausted|eof)|jobcomplete",
    "next": rf"(?!.*(?:sync|delta|refresh))(?:.*next.*{_POSITION}.*|.*{_POSITION}next"
    rf"|next(?:{_NOUN}|start|index|key|id|max|min|from|skip|after|since|position|set|partition|params|range|change)*"
    r"|continuation.*|continue|(?:resumption|resume|skip)token|lastevaluatedkey|afterurl|(?:query)?locator"
    r"|scroll(?:id|param))",
    # These may also be present on the last page, or echo the request.
    "cursor": r"(?:end|after|last|page|forward)?cursor(?:mark)?|after|startingafter|bookmark|marker"
    r"|(?:page|paging|pagination|batch)(?:token|key)|lastkey|searchafter",
    "page_count": r"(?:total|num|nb|numberof)?pages(?:count|total)?|(?:total)?pagecount|lastpage|maxpages?"
    r"|totalpage|pagetotal",
    "total": rf"(?:total|num|nb?|numberof)(?:numberof|num)?{_NOUN}(?:count)?"
    r"|total(?:.*(?<!dis)count|size|found|available)"
    rf"|num(?:ber)?(?:found|matched)|{_NOUN}total|(?:count|full)(?:total|count)|{_NOUN}filtered",
    "possible_total": rf"total|{_NOUN}?count|found|hits|records",
    "remaining": rf"remaining{_NOUN}(?:count)?|{_NOUN}remaining|remaining(?:count)?",
    "page_size": rf"limit|{_NOUN}?perpage|page(?:size|len|limit)|max{_NOUN}?|size|top|take",
    "page": r"(?:current)?page(?:number|num|no|index)?|number",
    "offset": r"offset|skip|start(?:at|index|position)?|from",
}
_ROLES = re.compile("|".join(f"(?P<{role}>{pattern})" for role, pattern in _ROLE_PATTERNS.items()))


@lru_cache(maxsize=4096)
def match_role(key: str) -> str | None:
    """`key` is normalized."""
    return match.lastgroup if (match := _ROLES.fullmatch(key)) else None


@lru_cache(maxsize=4096)
def match_header_role(name: str) -> str | None:
    """A header may start with `X-` and a vendor's name, as `X-WP-TotalPages` does."""
    name = name.lower().removeprefix("x-").removeprefix("pagination-").removeprefix("paging-")
    if name in ("from", "retry-after"):
        return None
    if role := match_role(normalize_key(name)):
        return role
    while name := name.partition("-")[2]:
        role = match_role(normalize_key(name))
        if name == "total" or role in ("has_more", "next", "cursor", "total", "page_count"):
            return role
    return None
