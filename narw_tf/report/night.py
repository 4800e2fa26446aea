"""When the sun is down."""

import numpy as np
from numpy.typing import NDArray

_NOON_2000_S = 946_728_000
_SUNSET_DEG = -0.833  # The centre's height when refraction shows the upper edge on the horizon.


def is_night(
    moments_s: NDArray[np.float64], latitude_deg: float, longitude_deg: float
) -> NDArray[np.bool_]:
    """Whether each moment, in seconds since 1970, lies between sunset and sunrise.

    It uses the usual low-precision position of the sun, which is good to about a minute of time.
    """
    days = (moments_s - _NOON_2000_S) / 86_400
    anomaly = np.radians(357.528 + 0.9856003 * days)
    ecliptic = np.radians(
        280.460 + 0.9856474 * days + 1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly)
    )
    tilt, latitude = np.radians(23.439), np.radians(latitude_deg)
    declination = np.arcsin(np.sin(tilt) * np.sin(ecliptic))
    ascension = np.arctan2(np.cos(tilt) * np.sin(ecliptic), np.cos(ecliptic))
    hour_angle = np.radians(280.461 + 360.98564737 * days + longitude_deg) - ascension
    sine = np.sin(latitude) * np.sin(declination)
    sine += np.cos(latitude) * np.cos(declination) * np.cos(hour_angle)
    return np.asarray(sine < np.sin(np.radians(_SUNSET_DEG)))
