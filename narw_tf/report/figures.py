"""The figures of the presence report, each drawn from the table that is saved beside it."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.scan.results import SoundClass

_BLUE, _ORANGE, _GREY, _RED, _SLATE = "#0b4a8b", "#d9730d", "#b9c0c7", "#e9a8a0", "#56626e"
_NIGHT = "#dfe3ff"
_WIDTH_IN = 11
# Each kind of day. Blue is only ever a person's verdict, and orange only ever its lack.
DAY_KINDS = {
    "detected": (_BLUE, "Detected"),
    "possibly_detected": ("#7fb6e6", "Possibly detected"),
    "not_detected": ("#f3eed2", "Not detected"),
    "low_area": ("#b5a75e", "Not detected, in under a tenth of the area"),
    "unreviewed": (_ORANGE, "No result: unreviewed"),
    "could_not_hear": (_GREY, "No result: could not hear"),
    "unsupported": (_SLATE, "No result: see its reason"),
}
_RARE_KINDS = ("low_area", "unsupported")  # In the legend only where they occur.
_MARKS: dict[str, dict[str, Any]] = {
    "unreviewed": {"marker": "x", "color": _ORANGE, "linewidths": 0.8},
    "unsure": {"marker": "^", "facecolors": "none", "edgecolors": "#3f8fd2", "linewidths": 0.8},
    "confirmed": {"marker": "o", "color": _BLUE, "linewidths": 0},
}
_RATES = {
    "calls_per_hour": (_BLUE, "Confirmed calls\nper usable hour"),
    "unreviewed_per_hour": (_ORANGE, "Unreviewed\nper hour"),
    "usable_hours": (_SLATE, "Usable\nhours"),
}
_UNUSABLE = ("masked", "dead", "clipped")


def calendar_figure(days: pd.DataFrame, title: str) -> Figure:
    """A row for each month. `days` has the columns of `presence.csv`, and each day's `kind`."""
    rows, months = pd.factorize(days["date"].str[:7])
    picture = np.ones((len(months), 31, 4))
    picture[rows, days["date"].str[8:].astype(int) - 1] = _day_colours(days)
    figure = _figure(1.25 + 0.27 * len(months), below_in=0.85)
    axes = figure.subplots()
    axes.pcolormesh(np.arange(32) + 0.5, np.arange(len(months) + 1) - 0.5, picture, ec="w", lw=1)
    axes.set_yticks(range(len(months)), months)
    axes.set_xticks([1, 5, 10, 15, 20, 25, 31])
    axes.set(xlabel="Day of the month", ylim=(len(months) - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set_title(title, loc="left")
    _legend(figure, _day_keys(days))
    return figure


def hours_figure(hours: pd.DataFrame, title: str, zone: str) -> Figure:
    """Detections by date and hour, above the noise, the listening area and the effort."""
    numbers, dates = pd.factorize(hours["date"])
    figure = _figure(7.6, below_in=0.7)
    calls, noise, area, effort = figure.subplots(4, sharex=True, height_ratios=(4, 1, 1, 1))
    is_unusable = hours["state"].isin(_UNUSABLE).to_numpy()
    is_measured = hours["listening_area"].notna().any()
    cells, extent = (hours["hour"].to_numpy(), numbers), (-0.5, len(dates) - 0.5, 0, 24)
    picture = np.ones((24, len(dates), 4))
    colours = np.where(is_unusable, _RED, np.where(hours["effort_s"] > 0, "white", _GREY))
    names, which = np.unique(colours, return_inverse=True)
    picture[cells] = to_rgba_array(names)[which]
    keys = [
        Patch(color=_GREY, label="No audio"),
        Patch(color=_RED, label="Masked, dead or clipped"),
        Patch(color=_SLATE, label="Usable" if is_measured else "Recorded"),
    ]
    if "night_share" in hours:
        # Shaded too, a gap would pass for a night without calls.
        shares = hours["night_share"].fillna(0).to_numpy() * (colours == "white")
        picture[cells] -= shares[:, None] * (1 - to_rgba_array(_NIGHT))
        keys.append(Patch(color=_NIGHT, label="Night"))
    calls.imshow(picture, aspect="auto", origin="lower", extent=extent, interpolation="nearest")
    calls.set(ylabel=f"Hour of the day ({zone})", yticks=range(0, 25, 6), ylim=(0, 24))
    calls.set_title(title, loc="left")
    _legend(figure, [*_mark_detections(calls, hours, numbers), *keys])

    def by_day(values: pd.Series) -> pd.Series:
        return values.groupby(numbers).sum()

    edges = np.arange(len(dates) + 1) - 0.5
    # A dead hydrophone would pass for the calmest sea.
    level_re = next(iter(hours["level_re"].mode()), "full scale")
    alive_db = hours["level_db"].where((hours["state"] != "dead") & (hours["level_re"] == level_re))
    levels_db = alive_db.groupby(numbers).agg(["min", "median", "max"])
    noise.stairs(levels_db["max"], edges, baseline=levels_db["min"], fill=True, color="#d5dbe1")
    noise.stairs(levels_db["median"], edges, baseline=None, color="#1c2630")
    if alive_db.notna().any():  # Never so narrow that a trifle looks like a storm.
        noise.set_ylim(alive_db.min() - 2, max(alive_db.max(), alive_db.min() + 8) + 2)
    noise.set_ylabel(f"Noise, dB re\n{level_re.replace('uPa', 'µPa')}")
    measured_s = hours["effort_s"].where(hours["listening_area"].notna(), 0)
    shares = by_day(hours["listening_area"] * measured_s) / by_day(measured_s)
    area.stairs(100 * shares.fillna(0), edges, fill=True, color="#4f9a8a")
    area.set(ylabel="Listening\narea, %", ylim=(0, 100))
    if alive_db.isna().all():
        for axes in [noise] if is_measured else [noise, area]:
            axes.text(0.5, 0.5, "Not measured", transform=axes.transAxes, ha="center", va="center")
            axes.set_yticks([])
    effort_h = hours["effort_s"] / 3600
    effort.stairs(by_day(effort_h), edges, fill=True, color=_RED)
    effort.stairs(by_day(effort_h.where(~is_unusable, 0)), edges, fill=True, color=_SLATE)
    effort.set_ylabel("Hours\nrecorded")
    _mark_breaks(calls, list(dates))
    _date_axis(effort, list(dates))
    for axes in figure.axes:
        axes.yaxis.set_label_coords(-0.055, 0.5)
    return figure


def comparison_figure(days: pd.DataFrame, title: str) -> Figure:
    """Each recorder's days on one axis, beside their totals."""
    rows, recorders = pd.factorize(days["recorder"])
    columns, dates = pd.factorize(days["date"], sort=True)
    picture = np.ones((len(recorders), len(dates), 4))
    picture[rows, columns] = _day_colours(days)
    figure = Figure((_WIDTH_IN, 1.4 + 0.34 * len(recorders)), layout="constrained")
    strips, totals = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    strips.imshow(picture, aspect="auto", interpolation="nearest")
    kinds, reached = days["kind"].to_numpy(), np.zeros(len(recorders))
    for kind in ("possibly_detected", "detected"):  # Over years, a day is thinner than a pixel.
        x, y = columns[kinds == kind], rows[kinds == kind]
        strips.vlines(x, y - 0.5, y + 0.5, DAY_KINDS[kind][0], lw=0.7)
    strips.hlines(np.arange(len(recorders) + 1) - 0.5, -0.5, len(dates) - 0.5, "white", lw=4)
    strips.set_yticks(range(len(recorders)), [_shortened(name) for name in recorders])
    strips.set_title(title, loc="left")
    _date_axis(strips, list(dates))
    _mark_breaks(strips, list(dates))
    for kind, (colour, _) in DAY_KINDS.items():
        counts = np.bincount(rows[kinds == kind], minlength=len(recorders))
        totals.barh(range(len(recorders)), counts, left=reached, color=colour)
        reached += counts
    totals.set(xlabel="Days", ylim=(len(recorders) - 0.5, -0.5))
    totals.locator_params("x", integer=True, nbins=4)
    _legend(figure, _day_keys(days))
    return figure


def rates_figure(rates: pd.DataFrame, title: str, axis: str) -> Figure:
    """Calls for each usable hour, above that effort. The first column names the bars."""
    figure = Figure((_WIDTH_IN / 2, 4.2))
    figure.subplots_adjust(0.17, 0.19, 0.97, 0.93, hspace=0.15)
    panels, places = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1)), np.arange(len(rates))
    is_unheard = rates["usable_hours"] == 0
    hatching: dict[str, Any] = {"fc": "none", "ec": _GREY, "hatch": "///"}
    for axes, (column, (colour, label)) in zip(panels, _RATES.items(), strict=True):
        axes.bar(places, rates[column].fillna(0), color=colour)
        # An empty place would pass for one without calls.
        axes.bar(places[is_unheard], 1, 1, lw=0, transform=axes.get_xaxis_transform(), **hatching)
        axes.set(ylabel=label, ylim=(0, 1.05 * rates[column].fillna(0).max() or 1))
        axes.yaxis.set_label_coords(-0.11, 0.5)
    panels[0].set_title(_shortened(title, 55), loc="left", fontsize=10)
    step, margin = (
        -(-len(rates) // (12 if axis.startswith("Hour") else 5)),
        max(0.6, 3 - len(rates) / 2),
    )
    panels[-1].set_xticks(places[::step], rates.iloc[::step, 0].astype(str))
    panels[-1].set(xlabel=axis, xlim=(-margin, len(rates) - 1 + margin))
    if is_unheard.any():
        _legend(figure, [Patch(label="No usable effort", **hatching)])
    return figure


class CallFigure:
    """The spectrogram of one call after another, as making a figure takes longer than drawing."""

    def __init__(self) -> None:
        self._figure = Figure((6, 2.5))
        self._figure.subplots_adjust(0.11, 0.18, 0.98, 0.9)
        self._axes = self._figure.subplots()
        self._image = self._axes.imshow([[0]], "magma", origin="lower", aspect="auto")
        style: dict[str, Any] = {"transform": self._axes.get_xaxis_transform(), "markersize": 14}
        (self._marks,) = self._axes.plot([], [], "w|", **style)
        self._axes.set(xlabel="Seconds", ylabel="Hz")

    def show(self, signal: np.ndarray, sound: SoundClass, margin_s: float, title: str) -> None:
        """Draw audio at the class's rate, in decibels over each band's median."""
        rate_hz, span_s = sound.sample_rate_hz, len(signal) / sound.sample_rate_hz
        low_hz, high_hz = next(iter(sound.bands_hz), (0, rate_hz / 2))
        # This window blurs over about as many pixels in time as in frequency.
        size = int(
            np.clip(rate_hz * np.sqrt(1.5 * span_s / (high_hz - low_hz)), 16, len(signal) / 4)
        )
        padded, hop = np.pad(signal, size // 2), max(len(signal) // 600, 1)
        power = power_spectrogram(padded, np.hanning(size), hop, fft_samples=4 * size).T
        decibels = 10 * np.log10(power + POWER_FLOOR)
        is_recorded = power.max(axis=0) > 0
        if is_recorded.any():
            decibels -= np.median(decibels[:, is_recorded], axis=1, keepdims=True)
        self._image.set(data=decibels, extent=(0, span_s, 0, rate_hz / 2), clim=(0, 22))
        self._marks.set_data([margin_s, span_s - margin_s] * 2, [0.04, 0.04, 0.96, 0.96])
        self._axes.set(xlim=(0, span_s), ylim=(low_hz * (low_hz > high_hz / 2), high_hz))
        self._axes.set_title(_shortened(title, 75), loc="left", fontsize=9)

    def png(self) -> bytes:
        file = io.BytesIO()
        self._figure.savefig(file, format="png", dpi=110, metadata={"Software": None})
        return file.getvalue()


def _figure(height_in: float, below_in: float) -> Figure:
    """With fixed margins, as finding them takes as long as drawing."""
    figure = Figure((_WIDTH_IN, height_in))
    figure.subplots_adjust(0.09, below_in / height_in, 0.97, 1 - 0.35 / height_in, hspace=0.1)
    return figure


def _day_keys(days: pd.DataFrame) -> list[Artist]:
    kinds = [kind for kind in DAY_KINDS if kind not in _RARE_KINDS or (days["kind"] == kind).any()]
    return [Patch(color=DAY_KINDS[kind][0], label=DAY_KINDS[kind][1]) for kind in kinds]


def _day_colours(days: pd.DataFrame) -> np.ndarray:
    return np.asarray(to_rgba_array([DAY_KINDS[kind][0] for kind in days["kind"]]))


def _mark_detections(axes: Axes, hours: pd.DataFrame, numbers: np.ndarray) -> list[Artist]:
    """A mark for each hour and verdict, which grows with its detections."""
    most = max(hours[list(_MARKS)].to_numpy().max(), 1)
    smallest = float(np.clip(2000 / (numbers[-1] + 1), 6, 25))
    keys: list[Artist] = []
    # Each kind has its own third of the hour, so that none hides another.
    for height, (name, style) in zip((0.22, 0.78, 0.5), _MARKS.items(), strict=True):
        counts = hours[name].to_numpy()
        sizes = smallest * (1 + 3 * np.log(counts[counts > 0]) / np.log(max(most, 10)))
        axes.scatter(numbers[counts > 0], hours["hour"][counts > 0] + height, sizes, **style)
        keys.append(axes.scatter([], [], 30, label=f"{name.title()} ({counts.sum():,})", **style))
    return keys


def _date_axis(axes: Axes, dates: list[str]) -> None:
    """The days lie side by side, so that a clock that was reset to 1970 does not crush the rest."""
    firsts = [number for number, date in enumerate(dates) if date.endswith("-01")]
    is_long = len(firsts) >= 4
    ticks = firsts if is_long else list(range(len(dates)))
    step = -(-len(ticks) // (8 if is_long else 6))
    ticks = ticks[:: -(-step // 12) * 12 if is_long and step > 6 else step]
    axes.set_xticks(ticks, [dates[number][: 7 if is_long else 10] for number in ticks])
    axes.set_xlim(-0.5, len(dates) - 0.5)


def _mark_breaks(axes: Axes, dates: list[str]) -> None:
    for before in np.flatnonzero(np.diff(np.array(dates, "datetime64[D]")).astype(int) > 1):
        axes.axvline(before + 0.5, color="black", ls=":")


def _legend(figure: Figure, keys: list[Artist]) -> None:
    style: dict[str, Any] = {"columnspacing": 1.2, "handlelength": 1.3, "handletextpad": 0.5}
    style["loc"] = "outside lower center" if figure.get_layout_engine() else "lower center"
    size = 8 if sum(len(str(key.get_label())) for key in keys) > 100 else 10
    figure.legend(handles=keys, ncols=len(keys), frameon=False, fontsize=size, **style)


def _shortened(name: str, length: int = 32) -> str:
    return name if len(name) <= length else f"…{name[1 - length :]}"
