import time

import yaml

from benchmarks.history import can_format, delete_queued_runs, get_visible_ids

COMMANDS = """
--help; next @daily; schema; runs; runs {pipeline}; show {pipeline}; show {run}; pipelines; schedules; projects; status
why {pipeline}; logs {run}; versions {pipeline}; export {project}; workers; alerts; audit; users; connections
runs --status queued --status running
schedules --json; run {pipeline}; backfill {pipeline} --from 2025-01-01 --to 2025-01-31 --dry-run
"""
NAMES_SQL = """
SELECT j.name AS project, j.name || '/' || p.name AS pipeline
FROM pipelines_pipeline p JOIN pipelines_project j ON j.id = p.project_id WHERE p.id = %s
"""


def measure_commands(installation):
    """Yield each command's minimum seconds of two runs in new interpreters, or of one run if that exceeds 2 s."""
    rows = get_visible_ids(installation, "admin")
    rows |= installation.execute_sql(NAMES_SQL, [rows["pipeline"]])[0]
    for command in COMMANDS.strip().replace("\n", "; ").split("; "):
        if can_format(command, rows):
            arguments = command.format(**rows).split()
            first_seconds = _measure_command(installation, *arguments)
            yield (
                f"Command {command}",
                first_seconds if first_seconds > 2 else min(first_seconds, _measure_command(installation, *arguments)),
            )
    delete_queued_runs(installation)


def measure_definition_file(installation, pipelines):
    """Measure commands on a one-project file whose pipelines have three steps and one schedule each."""
    path = installation.directory / "applied.yaml"
    document = {"project": "applied", "pipelines": [_build_pipeline(index) for index in range(pipelines)]}
    path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper))
    for name, *arguments in (
        ("validate", "validate", path),
        ("apply, new", "apply", path),
        ("apply, unchanged", "apply", path),
        ("export", "export", "applied"),
    ):
        yield f"File of {pipelines:,} pipelines: {name}", _measure_command(installation, *arguments)


def _build_pipeline(index):
    steps = [
        {"type": "read_file", "path": f"in/{index}.csv"},
        {"type": "sort", "by": ["day", "amount desc"]},
        {"type": "write_file", "path": f"out/{index}.csv"},
    ]
    schedule = {"cron": f"{index % 60} {index // 60 % 24} * * *", "timezone": "Europe/Berlin"}
    return {"name": f"pipeline-{index}", "steps": steps, "schedules": [schedule]}


def _measure_command(installation, *arguments):
    start_time = time.perf_counter()
    process = installation.start_command(*arguments)
    while process.is_running:
        time.sleep(0.005)
    seconds = time.perf_counter() - start_time
    # `status` exits with 1 here, since no worker runs.
    assert process.poll() == 0 or arguments == ("status",), process.log
    return seconds
