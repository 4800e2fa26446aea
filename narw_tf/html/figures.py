"""What the reports share: the style of plots, pictures of sounds, and writing a page."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.outputs import write_text

_STYLE = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}
_WINDOW_SAMPLES, _HOP_SAMPLES = 256, 32
_SHOWN_RANGE_PERCENTILES = (20, 99.9)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill one of `templates/`, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_text(path, environment.get_template(template).render(**values))


@contextmanager
def report_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The page's tables still show a name that the plotting font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def spectrogram_picture(waveform: np.ndarray) -> np.ndarray:
    """An RGB picture of a waveform, from 0 Hz at the bottom to half its rate at the top."""
    padded = np.pad(waveform, _WINDOW_SAMPLES // 2, "reflect")
    power = power_spectrogram(padded, np.hamming(_WINDOW_SAMPLES), _HOP_SAMPLES)
    decibels = 10 * np.log10(power + POWER_FLOOR)
    low, high = np.percentile(decibels, _SHOWN_RANGE_PERCENTILES)
    brightness = (decibels.T[::-1] - low) / max(high - low, 1e-6)
    return np.asarray(matplotlib.colormaps["magma"](brightness, bytes=True))[..., :3]


def data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
