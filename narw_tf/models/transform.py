"""The spectrogram that the `field` network takes of a band. Needs no TensorFlow."""

import math
from typing import NamedTuple

UPCALL_BAND_HZ = (26.0, 438.0)

_BANDS, _FRAMES_PER_CLIP, _WINDOWS_PER_CLIP = 80, 32, 8
_LOWEST_BIN = 2  # A constant offset leaks into the bins below it.


class Transform(NamedTuple):
    """The arguments of the same names of `front_ends.DualContrast`."""

    window_samples: int
    hop_samples: int
    first_band: int
    bands: int
    pooled_frames: int = 1

    def band_hz(self, rate_hz: int) -> tuple[float, float]:
        """The centres of the lowest and the highest band."""
        bin_hz = rate_hz / self.window_samples
        return self.first_band * bin_hz, (self.first_band + self.bands - 1) * bin_hz


UPCALL_TRANSFORM = Transform(192, 64, 5, _BANDS)  # At 1 kHz, for clips of any length.


def transform_for(rate_hz: int, band_hz: tuple[float, float], clip_samples: int) -> Transform:
    """About 30 frames of a clip by 80 bands, or fewer bands if the clip is too short to part them.

    The band's ends move to the nearest bins: ask the result for its `band_hz`.

    Example:
        >>> transform_for(32_000, (8000, 14_000), 32_000)
        Transform(window_samples=421, hop_samples=200, first_band=105, bands=80, pooled_frames=5)
    """
    low_hz, high_hz = band_hz
    if rate_hz == 1000 and math.dist(band_hz, UPCALL_BAND_HZ) < 1:
        return UPCALL_TRANSFORM
    window = min((_BANDS - 1) * rate_hz / (high_hz - low_hz), clip_samples / _WINDOWS_PER_CLIP)
    reaching_low = _LOWEST_BIN * rate_hz / low_hz if low_hz else window
    window = max(round(max(window, min(reaching_low, 3 * window))), 4 * _LOWEST_BIN)
    first = max(round(low_hz * window / rate_hz), _LOWEST_BIN)
    last = min(max(round(high_hz * window / rate_hz), first + 2), window // 2)
    frame_step = max(clip_samples // _FRAMES_PER_CLIP, 1)
    pooled = math.ceil(frame_step / (window // 2))
    first = min(first, last - 2)  # A band is compared with its neighbours.
    return Transform(window, frame_step // pooled, first, last - first + 1, pooled)
