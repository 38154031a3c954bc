import os
import subprocess
import sys

PROGRAM = """
from datetime import UTC, datetime
from pipebeat.cli.output import format_cell
from django.conf import Settings
Settings("scheduler_project.settings")
print(format_cell(datetime(2027, 1, 31, 5, tzinfo=UTC)))
"""


def test_tables_keep_the_zone_of_the_machine_once_django_is_set_up():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"TZ": "Asia/Tokyo"}, text=True)
    assert output == "2027-01-31 14:00:00 JST\n"
