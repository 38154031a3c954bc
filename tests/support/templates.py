"""Detects undefined variables in Pipebeat's templates, which Django silently treats as empty.

`string_if_invalid` is not sufficient: it ignores `{% if %}` and `{% for %}`, and it also applies to Unfold's templates.
"""

import inspect
import re
from pathlib import Path

import pytest
from django.http import QueryDict
from django.template.base import Node, Variable, VariableDoesNotExist

import pipebeat.web

TEMPLATE_DIRECTORY = Path(pipebeat.web.__file__).parent / "templates"


def find_current_template_path():
    """Return the path of the template whose node is being rendered. The context names only the outermost template."""
    frame = inspect.currentframe()
    while not isinstance(node := frame.f_locals.get("self"), Node) or not hasattr(node, "origin"):
        frame = frame.f_back
    return Path(node.origin.name)


def list_optional_variables(template_path):
    declarations = re.findall(r"\{# Optional: (.+?) #\}", template_path.read_text())
    return [name for declaration in declarations for name in declaration.split(", ")]


@pytest.fixture(autouse=True)
def undefined_template_variables(monkeypatch):
    """Fail the test if a template reads an undefined variable or attribute that `{# Optional: a, b.c #}` omits."""
    undefined_variables = set()
    resolve_lookup = Variable._resolve_lookup

    def resolve_and_record(variable, context):
        try:
            return resolve_lookup(variable, context)
        except VariableDoesNotExist as error:
            _, container = error.params
            if container is not None and not isinstance(container, QueryDict):
                path = find_current_template_path()
                if path.is_relative_to(TEMPLATE_DIRECTORY):
                    name = variable.lookups[0] if container is context else variable.var
                    if name not in list_optional_variables(path):
                        undefined_variables.add(f"{path.relative_to(TEMPLATE_DIRECTORY)}: {name}")
            raise

    monkeypatch.setattr(Variable, "_resolve_lookup", resolve_and_record)
    yield undefined_variables
    assert not undefined_variables, "Undefined template variables:\n" + "\n".join(sorted(undefined_variables))
