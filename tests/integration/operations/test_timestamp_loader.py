from datetime import UTC, datetime

import pytest
from django.db import connection


@pytest.mark.django_db
def test_timestamps_are_loaded_in_utc_regardless_of_the_initial_session_zone():
    tokyo_connection = connection.copy()
    tokyo_connection.settings_dict["OPTIONS"]["options"] = "-c TimeZone=Asia/Tokyo"
    try:
        with tokyo_connection.cursor() as cursor:
            cursor.execute("SELECT at, ARRAY[at], NULL::timestamptz FROM timestamptz('2027-01-31 14:00:00.25+09') at")
            timestamp, timestamps, missing = cursor.fetchone()
    finally:
        tokyo_connection.close()
    assert (timestamp, timestamps, missing) == (datetime(2027, 1, 31, 5, 0, 0, 250_000, UTC), [timestamp], None)
    assert timestamp.tzinfo is timestamps[0].tzinfo is UTC
