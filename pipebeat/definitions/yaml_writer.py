"""YAML as a person would write it: short things on one line, long text as a block, quotes only where they help."""

import re
from typing import Any

import yaml

LINE = 100  # what fits after the deepest usual indentation
_MISLEADING = re.compile(r"\d\S* .*\*.*|[\d.]+[eE][+-]?\d+")  # cron, and numbers that PyYAML takes for text
_WORDS = re.compile(r"[\w/][\w ./()+=<>*'-]*")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        return '"' if style == "'" else style


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style: str | None
    if re.search("[\x85\u2028\u2029]", text):  # YAML would read these as line ends.
        style = '"'
    elif "\n" in text:
        style = "|"
    else:
        style = '"' if _MISLEADING.fullmatch(text) or not _WORDS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _is_short(value: object) -> bool:
    spelled = repr(value)
    return len(spelled) <= LINE and "\\n" not in spelled


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    flow = _is_short(items) and not any(isinstance(item, dict) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow)


def _mapping(dumper: _Dumper, mapping: dict[str, Any]) -> yaml.Node:
    flow = _is_short(mapping) and "steps" not in mapping
    return dumper.represent_mapping("tag:yaml.org,2002:map", mapping.items(), flow)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)
_Dumper.add_representer(dict, _mapping)


class _Whole(dict[str, Any]):
    """The outermost mapping, which is never written on one line."""


_Dumper.add_representer(
    _Whole, lambda dumper, mapping: dumper.represent_mapping("tag:yaml.org,2002:map", mapping.items(), False)
)


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(_Whole(document), Dumper=_Dumper, allow_unicode=True, width=2**30)


def comments(lines: list[str]) -> str:
    return "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}".rstrip() + "\n" for line in lines)
