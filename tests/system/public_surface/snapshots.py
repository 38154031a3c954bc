"""Describes each public interface as `{subject: {field: [property, ...]}}`, without help texts or class names.

A snapshot holds as long as each of its properties is still present, so additions pass. A new required input is not
an addition: `(required count)` detects it.
"""

import json
import re
from pathlib import Path

import yaml

DATA_DIRECTORY = Path(__file__).parent / "data"
METRICS_TOKEN = "test-only-metrics-token"
SEPARATOR = " | "
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# Read from the installation that `scenario.start_scenario` prepares. Run 1 has failed.
JSON_COMMANDS = """
    alerts; apply definition.yaml --dry-run; audit; backfill sales/scheduled --from 2020-01-06 --to 2020-01-07 --dry-run
    backfill sales/scheduled --status; calendars; calendars show office --year 2027; connections; logs 1; maintenance
    next @daily; pipelines; pools; preview sales/preview; projects; run sales/python --wait; runs; schedules
    share sales; show 1; show sales; show sales/scheduled; show sales/scheduled/nightly; status; tokens; users
    validate definition.yaml; versions sales/python; watermarks sales/delta; why sales/failing; workers
"""


def describe_commands(deployment):
    result = deployment.run_python(Path(__file__).with_name("dump_commands.py"), deployment.package)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def describe_json_output(deployment):
    commands = [command.strip() for command in re.split(r"[;\n]", JSON_COMMANDS.strip())]
    script_path = Path(__file__).with_name("run_commands.py")
    result = deployment.run_python(script_path, deployment.package, *(f"{command} --json" for command in commands))
    assert result.returncode == 0, result.stderr
    subjects = {}
    for command, output in zip(commands, json.loads(result.stdout), strict=True):
        assert output, f"{command} printed nothing: {result.stderr}"
        add_value(subjects.setdefault(command, {}), "$", json.loads(output))
    return subjects


def add_value(fields, path, value):
    """Records the JSON type of `value` and of everything in it. A null records only that the field exists."""
    fields.setdefault(path, []).extend([] if value is None else [JSON_TYPES[type(value)]])
    if isinstance(value, dict):
        for name, item in value.items():
            add_value(fields, f"{path}.{name}".removeprefix("$."), item)
    elif isinstance(value, list):
        for item in value:
            add_value(fields, f"{path}[]", item)


def describe_api(deployment):
    document = deployment.call_api("GET", "/openapi.json")
    subjects = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            parameters = operation.get("parameters", [])
            fields = subjects[route] = {
                "(operation id)": [operation["operationId"]],
                "(required count)": [str(sum(parameter.get("required", False) for parameter in parameters))],
                "(statuses)": list(operation["responses"]),
            }
            for parameter in parameters:
                add_schema(fields, f"{parameter['in']} {parameter['name']}", parameter["schema"], document)
            for name, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    fields = subjects[f"{route} {name} {media_type}"] = {}
                    add_schema(fields, "$", content.get("schema", {}), document, is_input=name == "request")
    return subjects


def describe_definitions(deployment):
    document = json.loads(deployment.run_command("schema").stdout)
    subjects = {"file": {}}
    add_schema(subjects["file"], "$", document, document)
    # Each step type is a subject, found by its `type` constant because the keys of `$defs` are class names.
    for schema in document["$defs"].values():
        if step_type := schema.get("properties", {}).get("type", {}).get("const"):
            add_schema(subjects.setdefault(f"step {step_type}", {}), "$", schema, document)
    for kind, schema in deployment.call_api("GET", "/connection-kinds").items():
        add_schema(subjects.setdefault(f"connection {kind}", {}), "$", schema, schema)
    return subjects


def add_schema(fields, path, schema, document, is_input=True, references=()):
    """Records the types, enum values and defaults of a JSON Schema. `references` stops recursive schemas."""
    properties = fields.setdefault(path, [])
    if not isinstance(schema, dict):
        return

    def add_child(child_path, child_schema):
        add_schema(fields, child_path, child_schema, document, is_input, references)

    if (reference := schema.get("$ref")) and reference not in references:
        target = document
        for key in reference.split("/")[1:]:
            target = target[key]
        add_schema(fields, path, target, document, is_input, (*references, reference))
    for alternative in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        add_child(path, alternative)
    types = schema.get("type", [])
    properties += [types] if isinstance(types, str) else types
    properties += [f"={value}" for value in schema.get("enum", [schema["const"]] if "const" in schema else [])]
    if schema.get("default") is not None:
        properties.append(f"default={json.dumps(schema['default'])}".replace('"', ""))
    if schema.get("writeOnly"):
        properties.append("secret")
    required_names = schema.get("required", [])
    if is_input and "properties" in schema:
        properties.append(f"(required count)={len(required_names)}")
    for name, child in schema.get("properties", {}).items():
        child_path = f"{path}.{name}".removeprefix("$.")
        add_child(child_path, child)
        if name in required_names:
            fields[child_path].append("required")
    for pattern, child in schema.get("patternProperties", {}).items():
        add_child(f"{path}.{pattern}", child)
    if "items" in schema:
        add_child(f"{path}[]", schema["items"])
    if isinstance(schema.get("additionalProperties"), dict):
        add_child(f"{path}.*", schema["additionalProperties"])


def describe_monitoring(deployment):
    metrics = {}
    for line in deployment.send_request("GET", "/metrics", METRICS_TOKEN).text.splitlines():
        if match := re.match(r"# TYPE (\w+) (\w+)", line):
            metrics.setdefault(match[1], []).append(match[2])
        elif match := re.match(r"(\w+)\{(.*)\}", line):
            metrics[match[1]] += [f"label={label}" for label in re.findall(r'(\w+)="', match[2])]
    subjects = {"/metrics": metrics}
    for path in ("/health/live", "/health/ready", "/health/fleet"):
        response = deployment.send_request("GET", path)
        subjects[path] = {"(status)": [str(response.status_code)]}
        add_value(subjects[path], "$", response.json())
    return subjects


DESCRIBERS = {
    "commands": describe_commands,
    "json_output": describe_json_output,
    "api": describe_api,
    "definitions": describe_definitions,
    "monitoring": describe_monitoring,
}


def write_snapshot(name, subjects):
    """Subjects with equal fields share one mapping, which YAML writes once, with an anchor."""
    unique_mappings, document = {}, {}
    for subject, fields in subjects.items():
        mapping = {field: SEPARATOR.join(sorted(set(properties))) for field, properties in fields.items()}
        document[subject] = unique_mappings.setdefault(json.dumps(mapping), mapping)
    (DATA_DIRECTORY / f"{name}.snapshot").write_text(yaml.safe_dump(document, sort_keys=False, width=1000))


def find_incompatibilities(name, subjects):
    """Lists what the snapshot `name` has and `subjects` lacks."""
    incompatibilities = []
    for subject, fields in yaml.safe_load((DATA_DIRECTORY / f"{name}.snapshot").read_text()).items():
        if subject not in subjects:
            incompatibilities.append(f"{subject}: removed")
            continue
        for field, expected in fields.items():
            actual = subjects[subject].get(field)
            if actual is None:
                incompatibilities.append(f"{subject}: {field} removed")
            elif set(filter(None, expected.split(SEPARATOR))) - set(actual):
                incompatibilities.append(f"{subject}: {field} changed from {expected!r} to {sorted(set(actual))}")
    return incompatibilities
