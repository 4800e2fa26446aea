"""What the reports share: the style of plots, and pictures of sounds."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram

_STYLE = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}
_PICTURE_SHAPE, _SHOWN_PERCENTILES = (128, 100), (20, 99.9)


@contextmanager
def report_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The page's tables still show a name that the plotting font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def draw_spectrogram(
    axes: Axes, waveform: np.ndarray, rate_hz: int, band_hz: tuple[float, float]
) -> None:
    """Draw a clip's level in a band, with labelled axes."""
    frames, bands = _PICTURE_SHAPE
    window = int(min(bands * rate_hz / (band_hz[1] - band_hz[0]), len(waveform) / 4))
    hop = max(len(waveform) // frames, 1)
    padded = np.pad(waveform - waveform.mean(), window // 2, "reflect")
    power = power_spectrogram(padded, np.hanning(window), hop, fft_samples=2 * window)
    hertz = np.fft.rfftfreq(2 * window, 1 / rate_hz)
    is_heard = (band_hz[0] <= hertz) & (hertz <= band_hz[1])
    decibels = 10 * np.log10(power[:, is_heard].T + POWER_FLOOR)
    low, high = np.percentile(decibels, _SHOWN_PERCENTILES)
    extent = (0, len(waveform) / rate_hz, *band_hz)
    axes.imshow(
        decibels, "magma", vmin=low, vmax=high, aspect="auto", origin="lower", extent=extent
    )
    axes.set(xlabel="Time (s)", ylabel="Frequency (Hz)")


def data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
