"""Finds the result columns of a query whose values differ between runs, such as `now() AS loaded_at`."""

import re

from pipelines.connectors.databases.statements import _mask_comments_and_quotes

_VOLATILE_FUNCTIONS = (
    "now|age|sysdate|curdate|curtime|utc_(?:date|time|timestamp)|(?:clock|statement|transaction)_timestamp|timeofday"
    "|rand|random|randomblob|uuid|uuid_short|uuidv[47]|gen_random_uuid|uuid_generate_v[14]"
)
_VOLATILE_EXPRESSION = re.compile(
    rf"\b(?:{_VOLATILE_FUNCTIONS})\s*\(|\b(?:current_|local)(?:date|time|timestamp)\b|\bover\b"
    r"|\b(?:unix_timestamp|unixepoch)\s*\(\s*\)",
    re.IGNORECASE,
)
_DELIMITER = re.compile(r"[(),]|\bselect\b|(?<!distinct )\bfrom\b|\Z", re.IGNORECASE)
_ALIAS = re.compile(r"""(?:"([^"]+)"|`([^`]+)`|'([^']+)'|\[([^\]]+)\]|(\w+))\Z""")


def find_volatile_columns(sql: str, dialect: str) -> set[str]:
    """Return the casefolded names of the select items with a placeholder, the clock, a random value or a window."""
    masked_sql, names = _mask_comments_and_quotes(sql, dialect), set[str]()
    item_starts: list[int | None] = [None]  # for each open parenthesis; None outside a select list
    for delimiter in _DELIMITER.finditer(masked_sql):
        token, start = delimiter[0].lower(), item_starts[-1]
        if token == "(":
            item_starts.append(None)
            continue
        if start is not None:
            masked_item = masked_sql[start : delimiter.start()].rstrip()
            item = sql[start : start + len(masked_item)].strip()
            if _VOLATILE_EXPRESSION.search(masked_item) or re.search(r"\$\{|\([^()]*'now'", item, re.IGNORECASE):
                # Without an alias, a column is named after its function, or after the whole expression.
                alias = _ALIAS.search(item)
                names |= {alias[alias.lastindex or 0]} if alias else {item, item.partition("(")[0], "?column?"}
        if token == ")" and item_starts[1:]:
            item_starts.pop()
        else:
            item_starts[-1] = delimiter.end() if token == "select" or (token == "," and start is not None) else None
    return {name.casefold() for name in names}
