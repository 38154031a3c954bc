"""Detects command injection through parameters, which any user who starts a run can set."""

import re
from collections.abc import Callable
from pathlib import PurePath

from pipelines.steps.placeholders import find_placeholders

# Programs that take a script first, and pass the remaining arguments to it as data.
_INTERPRETERS = re.compile(r"(a|ba|da|k|z|c|tc|fi)?sh|(python|pypy|perl|ruby|node|php|lua|julia|rscript)[\d.]*")
# Programs that may execute any of their arguments.
_LAUNCHERS = re.compile(
    r"env|sudo|su|doas|runuser|ssh|xargs|find|nice|ionice|nohup|setsid|stdbuf|time|timeout|flock|watch|parallel|chroot"
    r"|busybox|docker|podman|kubectl|uvx?|pipx?|poetry|conda|npx|npm|make|pwsh|[gm]?awk|sed|psql|mysql|sqlite3|duckdb"
)
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]{0,4}[ce]|-E|--(command|eval|exec|execute|expression|script|sql|query)")
_LITERAL_ARGUMENT = re.compile(r"(--[\w-]+=)?(?!-)[\w./:@,+=-]*")


def find_unsafe_argument(argv: list[str], has_text_parameter: Callable[[str], bool]) -> str | None:
    """Return the first argument in which a placeholder could be executed as code, or None.

    A script and its name may contain no placeholder. In other arguments only text parameters are unsafe, because their
    content is arbitrary.
    """
    program = PurePath(argv[0]).name.lower()
    expects_script = bool(_INTERPRETERS.fullmatch(program))
    previous = ""
    for argument in argv[1:]:
        follows_script_flag = _SCRIPT_FLAG.fullmatch(previous)
        if expects_script and find_placeholders(argument):
            return argument
        if has_text_parameter(argument) and (
            follows_script_flag
            or _LAUNCHERS.fullmatch(program)
            or _SCRIPT_FLAG.fullmatch(argument.partition("=")[0])
            or not _LITERAL_ARGUMENT.fullmatch(re.sub(r"\$\{[^}]*\}", "x", argument))
        ):
            return argument
        if not argument.startswith("-") and (follows_script_flag or previous == "-m" or re.search(r"[./]", argument)):
            expects_script = False
        if _LAUNCHERS.fullmatch(program) and _INTERPRETERS.fullmatch(PurePath(argument).name.lower()):
            expects_script = True
        previous = argument
    return None
