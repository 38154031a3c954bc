import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from pipebeat.cli import main
from pipelines.errors import InvalidInputError
from schedules.timing.calendars import Calendar
from schedules.timing.presets import MINUTE_STEPS, Preset, match_preset, to_cron
from schedules.timing.preview import build_preview
from tests.unit.timing.helpers import make_timing, parse_utc


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 0 10 * * ?", "Daily at 10:00"),
        ("0 9 * * 1,3,5", "Every Monday, Wednesday and Friday at 09:00"),
        ("0 0 7 ? * 2", "Every Monday at 07:00"),
        ("@hourly", "Hourly"),
        ("20 */2 * * *", "Every 2 hours at 20 minutes past"),
        ("*/45 * * * *", "At minutes 0 and 45 of every hour"),
        ("0 */5 * * *", "Daily at 00:00, 05:00, 10:00, 15:00 and 20:00"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes from 09:00 to 17:45 on weekdays"),
        ("10-40/3 6 * * *", "Every 3 minutes from 06:10 to 06:40"),
        ("0 6 L * *", "Monthly on the last day at 06:00"),
        ("0 6 2 * 5#3", "On the 2nd of the month and the third Friday of the month at 06:00"),
        ("0 6 */15 * 1", "On the 1st, 16th and 31st of the month when that is a Monday at 06:00"),
        ("0 6 4 7 *", "Yearly on 4 July at 06:00"),
    ],
)
def test_cron_is_described_as_it_fires(cron, expected):
    assert make_timing(cron).describe() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"once": parse_utc("2027-03-01 08:00")}, "Once, on 1 March 2027 at 09:00"),
        ({"every": "90 min", "start": parse_utc("2027-03-01")}, "Every 90 minutes, from 1 March 2027 at 01:00"),
        (
            {"every": "2w", "start": parse_utc("2027-03-01")},
            "Every 2 weeks on Monday at 01:00, from 1 March 2027 at 01:00",
        ),
        ({"working_day": -1, "at": "6:00"}, "Monthly on the last working day at 06:00"),
        ({"cron": "@daily", "calendar": Calendar("Office")}, "Daily at 00:00, on working days only (Office)"),
    ],
)
def test_other_kinds_are_described_in_their_zone(fields, expected):
    assert make_timing(timezone="Europe/Paris", **fields).describe() == expected


@pytest.mark.parametrize(
    ("fields", "after", "index", "note"),
    [
        ({"cron": "30 2 * * *"}, "2027-03-27", 1, "02:30 does not exist, so it runs at 03:00"),
        ({"cron": "30 2 * * *"}, "2027-10-30", 1, "02:30 comes twice, and it runs the first time"),
        ({"cron": "30 */2 * * *"}, "2027-03-27 23:00", 1, "so there is no run then"),
        ({"cron": "0 9 * * *"}, "2027-03-27", 1, "Clocks go forward 1 hour on 28 March 2027."),
        ({"cron": "0 9 1 * *", "non_working_days": "next"}, "2027-04-02", 0, "Moved from 1 May 2027 (Saturday)."),
        ({"cron": "0 9 1 5-7,9 *", "non_working_days": "skip"}, "2027-04-02", 0, "Skips 1 May 2027 (Saturday)."),
    ],
)
def test_a_preview_notes_the_time_that_is_affected_and_no_other(fields, after, index, note):
    notes = [
        time.note for time in build_preview(make_timing(timezone="Europe/Paris", **fields), parse_utc(after), 3).times
    ]
    assert note in notes.pop(index)
    assert notes == ["", ""]


@pytest.mark.parametrize(
    ("cron", "note"),
    [
        ("*/45 * * * *", "not always 45 minutes apart"),
        ("0 9 31 * *", "It skips February, April, June, September and November"),
        ("0 9 29 * *", "except in leap years"),
        ("0 9 2 * 1", "either one"),
        ("30 2 * * *", "28 March 2027: 02:30 does not exist"),
        ("0 0 9 1 1 ? 2020", "no future run"),
    ],
)
def test_a_preview_warns_of_counterintuitive_expressions(cron, note):
    assert note in " ".join(build_preview(make_timing(cron, timezone="Europe/Paris"), parse_utc("2027-01-01"), 3).notes)


@pytest.mark.parametrize("cron", ["*/15 * * * *", "0 9 * * 1-5", "0 9 L * *"])
def test_a_regular_schedule_has_no_notes(cron):
    assert build_preview(make_timing(cron, timezone="Europe/Paris"), parse_utc("2027-01-01"), 3).notes == []


TIME = {"minute": st.integers(0, 59), "hour": st.integers(0, 23)}
DAY = st.integers(1, 28) | st.just("last")


@settings(derandomize=True, deadline=None)
@given(
    st.builds(Preset, st.just("minutes"), step=st.sampled_from(MINUTE_STEPS))
    | st.builds(Preset, st.just("hour"), minute=TIME["minute"])
    | st.builds(Preset, st.just("day"), **TIME)
    | st.builds(Preset, st.just("week"), weekdays=st.sets(st.integers(0, 6), min_size=1).map(sorted).map(tuple), **TIME)
    | st.builds(Preset, st.just("month"), day=DAY, **TIME)
    | st.builds(Preset, st.just("year"), day=DAY, month=st.integers(1, 12), **TIME)
)
def test_every_preset_is_recognised_from_its_cron(preset):
    assert len(to_cron(preset).split()) == 5
    assert match_preset(to_cron(preset)) == preset


@pytest.mark.parametrize("cron", ["*/10 * * * *", "0 9 31 * *", "0 9 5W * *", "0 9 * * 1#2", "0 0-23 * * *", "x", ""])
def test_cron_that_no_preset_equals_is_not_recognised(cron):
    assert match_preset(cron) is None


@pytest.mark.parametrize("preset", [Preset("week"), Preset("month", day=29), Preset("day", hour=24), Preset("often")])
def test_a_bad_preset_is_rejected(preset):
    with pytest.raises(InvalidInputError):
        to_cron(preset)


def test_next_prints_json_and_reads_a_naive_time_in_the_zone():
    options = ["--json", "--count", "1", "--after", "2027-01-04T08:30"]
    result = CliRunner().invoke(main, ["next", "CRON_TZ=Asia/Seoul 0 9 * * *", *options])
    assert json.loads(result.output) == {"description": "Daily at 09:00", "next": ["2027-01-04T09:00:00+09:00"]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([""], "five fields"),
        (["@daily", "--timezone", "Nowhere"], "not a time zone"),
        (["@daily", "--after", "soon"], "not a time"),
        (["@daily", "--after", "0001-01-01T00:00+05:00"], "not between"),
    ],
)
def test_next_exits_2_for_bad_input(arguments, cause):
    result = CliRunner().invoke(main, ["next", *arguments])
    assert result.exit_code == 2
    assert cause in result.output


def test_next_imports_no_slow_packages():
    command = [sys.executable, "-X", "importtime", "-m", "pipebeat", "next", "@daily"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.startswith("Daily at 00:00 (UTC)")
    assert not {"django", "celery", "croniter", "holidays", "pydantic"} & set(process.stderr.split())
