"""A first look at the examples, at their own rate: in which band each sound lies, and how long."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import soxr
from numpy.typing import NDArray
from scipy import fft, ndimage, stats

from narw_tf.annotations.labels import name_key
from narw_tf.annotations.parsing import TEST
from narw_tf.audio.decoder import AudioInfo
from narw_tf.audio.spectrogram import POWER_FLOOR, periodic_hann, power_spectrogram
from narw_tf.clips.classes import match_labels
from narw_tf.clips.clip_set import MAX_CLIP_S, MIN_CLIP_SAMPLES, ClipCounts, Clips, DataRequest
from narw_tf.clips.selection import sample_clips
from narw_tf.clips.sources import DEFAULT_CLIP_S, Sources, training_classes
from narw_tf.errors import InputError
from narw_tf.recordings.reading import probe
from narw_tf.simulation.calls import RATE_HZ
from narw_tf.simulation.upsweeps import SHORTEST_CLIP_SAMPLES, look_like_upcalls

Floats = NDArray[np.floating]
Band = tuple[float, float]

_MAX_RATE_HZ, _LOWEST_HZ = 96_000, 4
_PROBED_CLIPS = 200
_FEWEST_CALLS, _MOST_CALLS, _SAMPLES_PER_CLASS = 12, 48, 10**7
_WINDOW_SAMPLES, _OCTAVE_BINS, _TOP_BIN = 64, range(12, 24), 30
_CELLS = 32  # Of time, in a clip.
_DYNAMIC_RANGE = 1e-12  # Of power. What is fainter is rounding, in a band that was filtered away.
# The chance of a difference as large in one band by luck: where a sound is, and at its edges.
_CORE_CHANCE, _RIVAL_CHANCE, _EDGE_CHANCE = 1e-5, 1e-4, 0.02
_LEAST_SHARE_OF_PEAK, _LEAST_EXCESS_DB = 1 / 4, 0.5
_WIDEST_RATIO = 16  # Of a box that was drawn down to 0 Hz.


class Evidence(Enum):
    """How a sound's band was found, in words for the user."""

    BOXES = "by the annotations' boxes"
    CONTRAST = "by where the examples differ from the background"
    PASSING = "by where the examples hold passing sounds, as no band sets them apart"


@dataclass(frozen=True)
class Sound:
    """What the examples of one class have in common."""

    label: str
    band_hz: Band
    duration_s: float
    evidence: Evidence


@dataclass(frozen=True)
class Survey:
    """What the data is like.

    Attributes:
        sounds: Of each class whose band could be found.
        has_upsweeps: Whether the class of interest looks like upcalls.
        rate_hz: The lowest rate among the files that hold calls.
        ready_made_s: The usual length of ready-made clips, or the shortest if `is_uneven`.
    """

    class_names: tuple[str, ...]
    sounds: list[Sound]
    has_upsweeps: bool
    rate_hz: float
    ready_made_s: float | None
    is_uneven: bool


def survey(sources: Sources, request: DataRequest, wanted: ClipCounts, seed: int) -> Survey:
    """Look at a few of the clips that may be trained on, and at their annotations."""
    class_names = training_classes(sources, request)
    paths = [file.path for file in sources.clip_files]
    clip_infos = _probed(paths[:: len(paths) // _PROBED_CLIPS + 1]).values()
    rates_hz = [info.rate_hz for info in clip_infos] + [table.rate_hz for table in sources.tables]
    lengths_s = [round(info.duration_s, 2) for info in clip_infos]
    usual_s, count = Counter(lengths_s).most_common(1)[0] if lengths_s else (None, 0)
    is_uneven = count < len(lengths_s) / 3
    if is_uneven:
        usual_s = min(MAX_CLIP_S, *(info.duration_s for info in _probed(paths).values()))
    ready_made_s = usual_s or next((t.samples / t.rate_hz for t in sources.tables), None)
    if sources.annotated:
        ready_made_s = ready_made_s or sources.annotated.listed_clip_s

    boxes = _boxes(sources, class_names)
    durations_s = {label: _usual_duration_s(rows) for label, rows in boxes.groupby("label")}
    longest_s = max(filter(None, durations_s.values()), default=DEFAULT_CLIP_S / 2)
    clip_s = request.clip_seconds or ready_made_s or min(max(2 * longest_s, 1), MAX_CLIP_S)
    own_rate_hz = min([*rates_hz, *boxes["rate_hz"]], default=RATE_HZ)
    rate_hz = int(min(own_rate_hz, _MAX_RATE_HZ))
    clip_s = max(clip_s, MIN_CLIP_SAMPLES / rate_hz)
    calls = int(np.clip(_SAMPLES_PER_CLASS / (clip_s * rate_hz), _FEWEST_CALLS, _MOST_CALLS))
    few = ClipCounts(
        positives=None,
        negatives=None,
        default_positives=min(calls, wanted.positives or calls),
        default_negatives=min(2 * calls, wanted.negatives or 2 * calls),
    )
    request = replace(request, rate_hz=rate_hz, clip_seconds=clip_s, is_survey=True)
    clips = sample_clips(sources, request, few, seed)

    sounds = []
    for label, name in enumerate(class_names[1:], 1):
        sound = _sound_in_clips(clips, label)
        duration_s = durations_s.get(name) or (sound.duration_s if sound else clip_s / 2)
        band_hz = _usual_band_hz(boxes[boxes["label"] == name])
        if band_hz:
            sounds.append(Sound(name, band_hz, duration_s, Evidence.BOXES))
        elif sound:
            sounds.append(replace(sound, duration_s=duration_s))
    return Survey(class_names, sounds, _has_upsweeps(clips), own_rate_hz, ready_made_s, is_uneven)


def _probed(paths: Iterable[Path]) -> dict[Path, AudioInfo]:
    infos = {}
    for path in paths:
        with suppress(InputError):  # It is reported when it is read.
            infos[path] = probe(path)
    return infos


def _boxes(sources: Sources, class_names: tuple[str, ...]) -> pd.DataFrame:
    """The rows with their recording's `rate_hz`, and as `label` a class to be trained, or null."""
    annotated = sources.annotated
    if not annotated:
        return pd.DataFrame(columns=["label", "low_hz", "high_hz", "rate_hz"])
    rows = annotated.rows
    infos = _probed(annotated.paths[name] for name in rows["filename"].unique())
    rates_hz = {name: infos[p].rate_hz for name, p in annotated.paths.items() if p in infos}
    spellings = {name_key(name): name for name in class_names[1:]}
    names = match_labels(set(rows["label"]) - {""}, class_names, "", [])
    labels = rows["label"].map({old: spellings.get(name_key(new)) for old, new in names.items()})
    is_test = rows["filename"].isin(annotated.test) | (rows["split"] == TEST)
    return rows.assign(
        label=labels.mask(is_test | rows["is_listed"]),  # A whole clip is no box around a call.
        rate_hz=rows["filename"].map(rates_hz),
    ).dropna(subset="rate_hz")


def _usual_duration_s(rows: pd.DataFrame) -> float | None:
    """That of the longer calls, but not of bouts. None for points in time."""
    durations_s = rows["end"] - rows["start"]
    durations_s = durations_s[(durations_s > 0) & (durations_s <= MAX_CLIP_S)]
    if len(durations_s) < len(rows) / 2:
        return None
    return float(min(durations_s.quantile(0.9), 2 * durations_s.median()))


def _usual_band_hz(rows: pd.DataFrame) -> Band | None:
    # A selection in a waveform view spans every frequency.
    is_box = (rows["high_hz"] < 0.49 * rows["rate_hz"]) | (rows["low_hz"] > 0)
    boxes = rows[is_box & (rows["low_hz"] < rows["rate_hz"] / 2)]
    if len(boxes) <= len(rows) / 2:
        return None
    low_hz, high_hz = boxes["low_hz"].quantile(0.1), boxes["high_hz"].quantile(0.9)
    return float(low_hz or high_hz / _WIDEST_RATIO), float(high_hz)


def _sound_in_clips(clips: Clips, label: int) -> Sound | None:
    """Find where a class stands out from the background, or else from steady noise."""
    is_call = clips.labels == label
    if clips.targets is not None:
        is_alone = is_call & ((clips.targets == 1).sum(axis=1) == 1)
        is_call = is_alone if is_alone.sum() >= is_call.sum() / 3 else is_call
    calls, background = clips.waveforms[is_call], clips.waveforms[clips.labels == 0]
    if min(len(calls), len(background)) < 2:
        return None
    levels, centres_hz = _levels_db(calls, clips.rate_hz)
    for evidence in (Evidence.CONTRAST, Evidence.PASSING):
        others = background if evidence is Evidence.CONTRAST else _made_steady(calls)
        other_levels, _ = _levels_db(others, clips.rate_hz)
        bands = _louder_bands(levels, other_levels)
        if len(bands):
            excess = (levels - np.median(other_levels, axis=(0, 1)))[..., bands].max(axis=2)
            share = np.median((excess > excess.max(axis=1, keepdims=True) / 2).mean(axis=1))
            duration_s = float(max(share, 1 / _CELLS) * clips.clip_samples / clips.rate_hz)
            edge = 1 + 0.5 / _OCTAVE_BINS.start
            band_hz = float(centres_hz[bands[0]] / edge), float(centres_hz[bands[-1]] * edge)
            return Sound(clips.class_names[label], band_hz, duration_s, evidence)
    return None


def _levels_db(waveforms: Floats, rate_hz: float) -> tuple[Floats, Floats]:
    """Levels `(clips, cells, bands)` above each clip's median, and the bands' rising centres.

    Each octave has a transform of its own, so that 10 Hz is resolved as well as 10 kHz.
    """
    waveforms = waveforms - waveforms.mean(axis=1, keepdims=True)
    window, bins = periodic_hann(_WINDOW_SAMPLES), range(_OCTAVE_BINS.start, _TOP_BIN + 1)
    powers: list[np.ndarray] = []
    centres_hz: list[np.ndarray] = []
    while waveforms.shape[1] >= _WINDOW_SAMPLES and not (
        centres_hz and centres_hz[0][0] < _LOWEST_HZ
    ):
        hop = int(np.clip((waveforms.shape[1] - _WINDOW_SAMPLES) // _CELLS, 1, len(window) // 2))
        power = np.array([_in_cells(power_spectrogram(w, window, hop)[:, bins]) for w in waveforms])
        powers.insert(0, power / rate_hz)
        centres_hz.insert(0, np.array(bins) * rate_hz / _WINDOW_SAMPLES)
        waveforms = np.array([soxr.resample(waveform, 2, 1) for waveform in waveforms])
        rate_hz, bins = rate_hz / 2, _OCTAVE_BINS
    power = ndimage.uniform_filter1d(np.concatenate(powers, axis=2), 3, axis=1)
    floor = _DYNAMIC_RANGE * power.max(axis=(1, 2), keepdims=True) + POWER_FLOOR
    levels = 10 * np.log10(np.maximum(power, floor))
    return levels - np.median(levels, axis=(1, 2), keepdims=True), np.concatenate(centres_hz)


def _in_cells(power: Floats) -> Floats:
    firsts = np.arange(_CELLS) * len(power) // _CELLS
    counts = np.diff(firsts, append=len(power)).clip(min=1)
    return np.asarray(np.add.reduceat(power, firsts) / counts[:, None])


def _louder_bands(calls: Floats, others: Floats) -> NDArray[np.int64]:
    """The bands in which the calls have passing sounds or steady lines that the others lack.

    Plain levels would not do, as they differ between any two places.
    """
    ours, theirs = _prominence_db(calls), _prominence_db(others)
    excess = ours.mean(axis=0) - theirs.mean(axis=0)
    # Over an octave too, as calls differ in pitch.
    octaves = [ndimage.maximum_filter1d(x, len(_OCTAVE_BINS) + 1, axis=2) for x in (ours, theirs)]
    chance = _chance(ours, theirs)
    is_louder = chance < _EDGE_CHANCE
    is_core = is_louder & (_is_mostly_above(ours, theirs) | _is_mostly_above(*octaves))
    if not is_core.any():
        return np.empty(0, np.int64)
    share_of_peak = excess / excess[is_core].max()
    is_large = is_louder & (share_of_peak > _LEAST_SHARE_OF_PEAK)
    # The plainest difference may be a by-product, so any other of its size counts too.
    is_core |= (chance < _RIVAL_CHANCE) & (share_of_peak > 2 * _LEAST_SHARE_OF_PEAK)
    runs, _ = ndimage.label(is_large.any(axis=0))
    return np.flatnonzero(np.isin(runs, runs[(is_core & is_large).any(axis=0)]))


def _is_mostly_above(ours: Floats, theirs: Floats) -> NDArray[np.bool_]:
    """Judged by ranks and medians, so that a few loud clips do not decide."""
    ranks = np.split(stats.rankdata(np.concatenate([ours, theirs]), axis=0), [len(ours)])
    excess = np.median(ours, axis=0) - np.median(theirs, axis=0)
    return np.asarray((_chance(*ranks) < _CORE_CHANCE) & (excess > _LEAST_EXCESS_DB))


def _chance(ours: Floats, theirs: Floats) -> Floats:
    """How often luck alone would put the mean of `ours` so far above that of `theirs`."""
    sides = [(x.mean(axis=0), x.std(axis=0, ddof=1) + 1e-3, len(x)) for x in (ours, theirs)]
    result = stats.ttest_ind_from_stats(*sides[0], *sides[1], alternative="greater")
    return np.asarray(result.pvalue)


def _prominence_db(levels: Floats) -> Floats:
    """`(clips, 2, bands)`: each band's peak over its median, and its median over the bands near."""
    steady = np.median(levels, axis=1)
    passing = ndimage.uniform_filter1d(levels.max(axis=1) - steady, 3, axis=1)
    around = ndimage.median_filter(steady, (1, len(_OCTAVE_BINS) + 1), mode="nearest")
    return np.stack([passing, np.maximum(steady - around, 0)], axis=1)


def _made_steady(waveforms: Floats) -> Floats:
    """Noise with the spectrum of each waveform."""
    spectra = fft.rfft(waveforms)
    turns = np.random.default_rng(0).random(spectra.shape, np.float32)
    return np.asarray(fft.irfft(spectra * np.exp(2j * np.pi * turns), waveforms.shape[1]))


def _has_upsweeps(clips: Clips) -> bool:
    is_long_enough = clips.clip_samples * RATE_HZ / clips.rate_hz >= SHORTEST_CLIP_SAMPLES
    if not (is_long_enough and {0, 1} <= set(clips.labels)):
        return False
    low = np.array([soxr.resample(clip, clips.rate_hz, RATE_HZ) for clip in clips.waveforms])
    return look_like_upcalls(low[clips.labels == 1], low[clips.labels == 0])
