import pytest

from pipelines.errors import InvalidInputError
from schedules.timing.crontab import CrontabEntry, read_crontab

CRONTAB = r"""MAILTO=ops@example.com
GREETING = "good morning "
# m h dom mon dow command

# Nightly dump
15  3 * * *	/opt/dump.sh $(date +\%F)  # keeps a week
CRON_TZ=europe/oslo
LEVEL=2
# 0 1 * * * /opt/old.sh
@daily mail -s hi ops%Dear all,%100\% done
@reboot /opt/start.sh
0 25 * * * /opt/never.sh
0 0 1 * * ? /opt/quartz.sh
0 1 * * *
"""


@pytest.mark.parametrize("text", [CRONTAB, "\ufeff" + CRONTAB.replace("\n", "\r\n"), CRONTAB.replace("\n", " \n")])
def test_jobs_carry_what_stood_above_them(text):
    greeting = {"GREETING": "good morning "}
    assert read_crontab(text).entries == [
        CrontabEntry(6, "15 3 * * *", "", "/opt/dump.sh $(date +%F)  # keeps a week", "", greeting, "", "Nightly dump"),
        CrontabEntry(
            10, "@daily", "Europe/Oslo", "mail -s hi ops", "Dear all,\n100% done\n", greeting | {"LEVEL": "2"}, "", ""
        ),
    ]


def test_every_line_that_is_left_out_says_why():
    causes = {1: "not mailed", 11: "@reboot", 12: "hour field", 13: "more than five", 14: "neither"}
    left_out = read_crontab(CRONTAB).left_out
    assert [item.line for item in left_out] == list(causes)
    assert all(causes[item.line] in item.why for item in left_out)


def test_jobs_under_an_unknown_zone_are_left_out_rather_than_run_at_the_wrong_time():
    crontab = read_crontab("CRON_TZ=Nowhere\n@daily /opt/a.sh")
    assert (crontab.entries, [item.line for item in crontab.left_out]) == ([], [2])


@pytest.mark.parametrize(
    ("text", "user_column", "user", "command"),
    [
        ("0 1 * * * root cd / && make", None, "root", "cd / && make"),
        ("# m h dom mon dow user\tcommand\n0 1 * * * etl load", None, "etl", "load"),
        ("0 1 * * * python3 /opt/a.py", None, "", "python3 /opt/a.py"),
        ("0 1 * * * etl /opt/a.sh", True, "etl", "/opt/a.sh"),
        ("0 1 * * * etl /opt/a.sh", False, "", "etl /opt/a.sh"),
    ],
)
def test_a_user_column_is_told_from_a_command(text, user_column, user, command):
    [entry] = read_crontab(text, user_column=user_column).entries
    assert (entry.user, entry.command) == (user, command)


def test_an_unclear_user_column_is_not_guessed():
    with pytest.raises(InvalidInputError, match="could be a user or a command"):
        read_crontab("0 1 * * * etl /opt/a.sh")
