from datetime import datetime

import numpy as np
import pytest

from narw_tf.report.night import is_night


def night_minutes(date, *position):
    return is_night(
        datetime.fromisoformat(f"{date}T00:00Z").timestamp() + 60 * np.arange(1440), *position
    )


@pytest.mark.parametrize(
    ("date", "position", "changes"),
    [
        ("2024-06-21", (51.51, -0.13), ["03:43", "20:21"]),  # London
        ("2024-12-21", (42.36, -71.06), ["12:10", "21:15"]),  # Boston
    ],
)
def test_sunrise_and_sunset_are_the_almanacs(date, position, changes):
    minutes = np.flatnonzero(np.diff(night_minutes(date, *position)))
    assert minutes == pytest.approx([60 * int(t[:2]) + int(t[3:]) for t in changes], abs=2)


def test_polar_days_and_nights():
    assert not night_minutes("2024-06-21", 80, 10).any()
    assert night_minutes("2024-06-21", -80, 10).all()
