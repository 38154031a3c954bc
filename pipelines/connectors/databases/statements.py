"""Finds statement boundaries in user-written SQL. Full parsing is left to the database."""

import re
from collections.abc import Callable

from pipelines.errors import StepError

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_QUOTED_TEXT = {
    "postgresql": r"""\bE'(?:[^'\\]|\\.)*+'|'[^']*'|"[^"]*"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)""",
    "mysql": r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*`""",
    "sqlite": r"""'[^']*'|(?:"[^"]*")+|`[^`]*`|\[[^\]]*\]""",
}
_BEGIN = r"(?:begin(?:\s+(?:work|transaction|immediate|deferred|exclusive))*|start\s+transaction)"
_COMMIT = r"(?:commit|end)(?:\s+(?:work|transaction))?"
_ENDS_TRANSACTION = r"commit|abort|rollback(?!(?:\s+\w+)?\s+to\b)|start\s+transaction|prepare\s+transaction"

# The starts of the statements at which MySQL or MariaDB commits.
_IMPLICIT_COMMIT = (
    r"(?:create|drop)(?!\s+(?:or\s+replace\s+)?temporary\s+(?:table|sequence)|\s+prepare\b)"
    r"|alter|rename|truncate|grant|revoke|(?:un)?lock|(?:un)?install|import\s+table|(?:cache|load)\s+index"
    r"|(?:analyze|optimize|repair|check)(?=\s+(?:\w+\s+)?(?:tables?|view)\b)|flush|reset(?!\s+persist)"
    r"|change|start|stop|backup|set\s+(?:password|default\s+role)"
    r"|set\b(?:[^;]*,)?\s*(?:(?:session|local)\s+|@@(?:session\.|local\.)?)?autocommit(?=\s*:?=)"
)
# What precedes a statement: the previous one, the opening of an executable comment, or MariaDB's SET STATEMENT.
_STATEMENT_START = r"(?:^|;)\s*+(?:/\*M?!\d*\s*+)?(?:set\s+statement\b[^;]*?\bfor\s++)?"
_COMPOUND_START = r"begin\s+not\s+atomic|if|case|loop|while|repeat|for"  # MariaDB runs these outside routines
_ROUTINE_START = r"\s*create\b[^;(]*?\b(?:procedure|function|trigger|event)\b"


def _replace_comments_and_quotes(sql: str, dialect: str, replace: Callable[[re.Match[str]], str]) -> str:
    comment = r"--(?=\s)[^\n]*|#[^\n]*|/\*(?!M?!).*?\*/" if dialect == "mysql" else _COMMENT
    return re.sub(f"(?P<comment>{comment})|{_QUOTED_TEXT[dialect]}", replace, sql, flags=re.DOTALL | re.IGNORECASE)


def _mask_comments_and_quotes(sql: str, dialect: str) -> str:
    """Replace comments with spaces and quoted text with `x`, preserving character offsets."""
    return _replace_comments_and_quotes(sql, dialect, lambda token: (" " if token["comment"] else "x") * len(token[0]))


def quote_identifiers_strictly(sql: str) -> str:
    """Replace SQLite's double quotes with backticks, which never denote a string literal."""

    def requote(token: re.Match[str]) -> str:
        if not token[0].startswith('"'):
            return token[0]
        return "`" + token[0][1:-1].replace('""', '"').replace("`", "``") + "`"

    return _replace_comments_and_quotes(sql, "sqlite", requote)


def is_drop_table(sql: str, dialect: str) -> bool:
    return bool(re.match(r"\s*drop\s+table\b", _mask_comments_and_quotes(sql, dialect), re.IGNORECASE))


def has_unlimited_order(sql: str, dialect: str) -> bool:
    """Whether the query `sql` ends with an ORDER BY clause that has no row limit."""
    masked_sql, group_count = _mask_comments_and_quotes(sql, dialect), 1
    while group_count:
        masked_sql, group_count = re.subn(r"\([^()]*\)", " ", masked_sql)
    return bool(re.search(r"(?is)\border\s+by\b(?!.*\b(?:limit|offset|fetch|for|lock)\b)", masked_sql))


def _mask_subexpressions(sql: str, dialect: str) -> str:
    """Also replace placeholders and parenthesized text with `x`, preserving character offsets."""
    masked_sql = re.sub(r"\$\{[^}]*\}", lambda token: "x" * len(token[0]), sql)
    masked_sql, group_count = _mask_comments_and_quotes(masked_sql, dialect), 1
    while group_count:
        masked_sql, group_count = re.subn(r"\([^()]*\)", lambda group: f" {'x' * (len(group[0]) - 2)} ", masked_sql)
    return masked_sql


def split_select_list(sql: str) -> tuple[str, list[str]]:
    """Return the query `sql` without its top-level select lists, and their items. It may be in any dialect."""
    masked_sql, items, remainder, end = _mask_subexpressions(sql, "sqlite"), [], "", 0
    for match in re.finditer(r"(?is)\bselect\b(.*?)(?<!distinct )\bfrom\b", masked_sql):
        remainder, end = remainder + sql[end : match.start(1)] + " ", match.end(1)
        start = match.start(1)
        for masked_item in match[1].split(","):
            items.append(sql[start : start + len(masked_item.rstrip())])
            start += len(masked_item) + 1
    return remainder + sql[end:], items


def find_ascending_limit(sql: str, dialect: str) -> int | None:
    """Return the literal top-level row limit of the query `sql`, unless it sorts in descending order."""
    masked_sql = _mask_subexpressions(sql, dialect)
    match = re.search(r"(?i)\b(?:limit|fetch\s+(?:first|next))\s+(?:\d+\s*,\s*)?(\d+)", masked_sql)
    return int(match[1]) if match and not re.search(r"(?i)\bdesc\b", masked_sql) else None


def has_implicit_commit(sql: str, dialect: str) -> bool:
    """Whether a statement of `sql` commits, or may commit, before the script ends."""
    pattern = rf"{_STATEMENT_START}(?:{_IMPLICIT_COMMIT}|call|execute|{_COMPOUND_START})\b"
    return dialect == "mysql" and bool(re.search(pattern, _mask_comments_and_quotes(sql, dialect), re.IGNORECASE))


def _is_single_statement(masked_sql: str) -> bool:
    masked_sql = masked_sql.strip("; \t\r\n")
    if not re.match(_ROUTINE_START, masked_sql, re.IGNORECASE):
        return ";" not in masked_sql
    # The semicolons inside a routine's BEGIN block do not end its CREATE statement.
    depth = 0
    for token in re.findall(
        r";|(?<![.@])\b(?:begin|case|end(?:\s+(?:if|loop|while|repeat|for|case))?)\b", masked_sql.lower()
    ):
        if token == ";" and depth <= 0:
            return False
        depth += (token in ("begin", "case")) - (token.split() in (["end"], ["end", "case"]))
    return True


def parse_query(sql: str, dialect: str) -> str:
    """Validate that `sql` is one query, and strip its trailing semicolon so that it can be a subquery."""
    masked_sql = _mask_comments_and_quotes(sql, dialect).rstrip("; \t\r\n")
    if ";" in masked_sql:
        raise StepError("`query` takes one statement. To run several, use a SQL script step.")
    if not re.match(r"[\s(]*(select|with|values|table|show)\b", masked_sql, re.IGNORECASE):
        raise StepError("`query` must be a SELECT. To change data, use a SQL script step.")
    return sql[: len(masked_sql)]


def parse_script(sql: str, dialect: str, allow_implicit_commits: bool = False) -> str:
    """Strip an enclosing BEGIN and COMMIT from `sql`. Reject any other statement that ends the transaction.

    A statement at which MySQL commits is accepted if it is the only one, or with `allow_implicit_commits`.
    """
    masked_sql = _mask_comments_and_quotes(sql, dialect)
    end = len(masked_sql.rstrip("; \t\r\n"))
    begin = re.match(rf"\s*{_BEGIN}\s*;", masked_sql, re.IGNORECASE)
    start = begin.end() if begin else 0
    # END may also close the BEGIN block of a trigger or a function.
    has_blocks = re.search(r"\bbegin\b(?!\s*;)", masked_sql[start:], re.IGNORECASE)
    last_start = masked_sql.rfind(";", 0, end) + 1
    last_statement = masked_sql[last_start:end].strip().lower()
    if re.fullmatch(_COMMIT, last_statement) and not (has_blocks and last_statement == "end"):
        end = last_start
    terminators = _ENDS_TRANSACTION if has_blocks else f"{_ENDS_TRANSACTION}|end|begin"
    if match := re.search(rf"(?:^|;)\s*+({terminators})\b", masked_sql[start:end], re.IGNORECASE):
        line = sql.count("\n", 0, start + match.start(1)) + 1
        raise StepError(
            f"The script runs as one transaction, so `sql` cannot contain {match[1].upper()} in line {line}. "
            "Split it into two steps."
        )
    if not masked_sql[start:end].strip("; \t\r\n"):
        raise StepError("The script in `sql` has no statement.")
    if dialect == "mysql" and not allow_implicit_commits and not _is_single_statement(masked_sql[start:end]):
        match = re.search(rf"{_STATEMENT_START}({_IMPLICIT_COMMIT})\b", masked_sql[start:end], re.IGNORECASE)
        if match:
            line = sql.count("\n", 0, start + match.start(1)) + 1
            raise StepError(
                f"MySQL commits at {match[1].split()[0].upper()} in line {line} of `sql`, so a failure could not roll "
                "the script back. Move that statement to a step of its own, use DELETE instead of TRUNCATE, or set "
                "`allow_implicit_commits`."
            )
    # Leading newlines preserve the line numbers in the database's error messages.
    return "\n" * sql.count("\n", 0, start) + sql[start:end]
