"""Which clips share sound: in one file, in files that overlap, or on the recorders of an array."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import fft, signal, stats

from narw_tf.clips.catalogue import RECORDING_SPACING, Catalogue, Kind, Mask, overlaps
from narw_tf.recordings.deployment import JOIN_TOLERANCE_S

ARRAY_DELAY_S = 15  # The most by which two recorders hear a call apart: 22 km of water.

_DAY_S = 86_400
_COMPARED_CLIPS, _RIVAL_CLIPS = 24, 15
_CHANCE = 0.002  # With which two sites that share no sound may pass for an array.


def with_sessions(rows: pd.DataFrame, clip_samples: int, rate_hz: int) -> pd.DataFrame:
    """Group the files that were recorded at the same time, and add these columns.

    Columns:
        session: The group's number. A file that overlaps no other is a session of its own.
        is_shared: Whether the session has several files.
        position: The clip's first sample, counted from the session's start.
        day: A number for the date on which the file began; in a shared session, the clip.
        utc_s: The clip's time. A clock that states no zone is taken to be in the others' zone.
    """
    zone_s = rows["zone_s"].fillna(next(iter(rows["zone_s"].mode()), 0))
    utc_s = rows["clock_s"] - zone_s
    began_s = (utc_s - rows["start"] / rate_hz).round(3).groupby(rows["file"]).transform("min")
    files = pd.DataFrame({"first_s": began_s, "last_s": utc_s + clip_samples / rate_hz})
    files = files.groupby(rows["file"]).max().sort_values("first_s")
    before = files.cummax().shift()
    is_joined = files["first_s"] < before["last_s"] - JOIN_TOLERANCE_S
    is_joined |= files["first_s"] == before["first_s"]
    sessions = (~is_joined).cumsum()
    session = rows["file"].map(sessions)
    is_shared = rows["file"].map(sessions.duplicated(keep=False)).astype(bool)
    since_s = utc_s - began_s.groupby(session).transform("min")
    position = (since_s * rate_hz).round().where(is_shared & since_s.notna(), rows["start"])
    day = ((utc_s.where(is_shared, began_s) + zone_s) // _DAY_S).fillna(-session)
    return rows.assign(
        session=session,
        is_shared=is_shared,
        position=position.astype(np.int64),
        day=day,
        utc_s=utc_s,
    )


def may_share_sound(rows: pd.DataFrame, others: pd.DataFrame, catalogue: Catalogue) -> Mask:
    """Which rows overlap one of the others, or were made at that moment by another recorder."""
    return _overlap_in_time(rows, others, catalogue) | _on_other_recorder(rows, others, catalogue)


def shares_sound(rows: pd.DataFrame, others: pd.DataFrame, catalogue: Catalogue) -> Mask:
    """Like `may_share_sound`, but two recorders count only if their audio shows one sound field."""
    others = others[others["file"] != ""]
    is_reused = others["file"].isin(_reused_names(rows, others, catalogue))
    others = others[~(is_reused & (others["kind"] == Kind.DATABASE))]
    # A database's folders and suffixes need not be those on disk, so there a name is enough.
    from_database = (rows["kind"] == Kind.DATABASE).to_numpy()
    samples = catalogue.clip_samples
    is_shared = _overlap_in_time(rows, others, catalogue)
    is_shared |= _overlap(rows, others[others["kind"] == Kind.DATABASE], "stem", samples)
    is_shared |= _overlap(rows, others, "stem", samples) & from_database

    suspects = np.flatnonzero(_on_other_recorder(rows, others, catalogue) & ~is_shared)
    for _, theirs in others.dropna(subset="utc_s").groupby("recorder"):
        near = suspects[_on_other_recorder(rows.iloc[suspects], theirs, catalogue)]
        for recorder, members in rows.iloc[near].groupby("recorder").indices.items():
            ours = rows[rows["recorder"] == recorder].dropna(subset="utc_s")
            is_shared[near[members]] |= _hear_the_same(ours, theirs, catalogue)
    return is_shared


def _overlap(rows: pd.DataFrame, others: pd.DataFrame, key: str, samples: int) -> Mask:
    """Which rows overlap one of the others that has the same `key`."""
    both = pd.concat([rows[[key, "start"]], others[[key, "start"]]])
    places = pd.factorize(both[key])[0] * RECORDING_SPACING + both["start"].to_numpy()
    ours, theirs = places[: len(rows)], places[len(rows) :]
    is_placed = (rows[key] != "").to_numpy()
    return np.asarray(overlaps(ours, samples, theirs, theirs + samples) & is_placed)


def _overlap_in_time(rows: pd.DataFrame, others: pd.DataFrame, catalogue: Catalogue) -> Mask:
    """Which rows overlap one of the others in their file, or by their own recorder's clock."""
    clip_s = catalogue.clip_samples / catalogue.rate_hz
    by_clock = _count_near(rows, others, clip_s - 0.001, same_recorder=True) > 0
    return np.asarray(_overlap(rows, others, "file", catalogue.clip_samples) | by_clock)


def _on_other_recorder(rows: pd.DataFrame, others: pd.DataFrame, catalogue: Catalogue) -> Mask:
    reach_s = catalogue.clip_samples / catalogue.rate_hz + ARRAY_DELAY_S
    own = _count_near(rows, others, reach_s, same_recorder=True)
    return np.asarray(_count_near(rows, others, reach_s, same_recorder=False) > own)


def _count_near(
    rows: pd.DataFrame, others: pd.DataFrame, reach_s: float, *, same_recorder: bool
) -> NDArray[np.int64]:
    """How many of the others begin within `reach_s` of each row, by the clock."""
    counts, times_s = np.zeros(len(rows), np.int64), rows["utc_s"].to_numpy()
    others = others.dropna(subset="utc_s")
    ours, theirs = (
        some.groupby("recorder").indices if same_recorder else {"": np.arange(len(some))}
        for some in (rows, others)
    )
    for recorder in ours.keys() & theirs.keys():
        ordered_s = np.sort(others["utc_s"].to_numpy()[theirs[recorder]])
        edges = np.searchsorted(ordered_s, times_s[ours[recorder], None] + [-reach_s, reach_s])
        counts[ours[recorder]] = edges[:, 1] - edges[:, 0]
    return counts


def _hear_the_same(ours: pd.DataFrame, theirs: pd.DataFrame, catalogue: Catalogue) -> bool:
    """Whether one recorder's clips resemble another's of that moment more than its others.

    Calls and background are judged apart: an array shares its calls, and a copy its noise too.
    Clips that are too few to tell count as shared, unless one of them speaks against it.
    """
    clip_s = catalogue.clip_samples / catalogue.rate_hz
    is_unanimous = True
    for is_call, reach_s in ((True, ARRAY_DELAY_S), (False, clip_s / 2)):
        own, other = (
            some[(some["label"] > 0) == is_call].sort_values("utc_s") for some in (ours, theirs)
        )
        times = own[["utc_s"]].assign(partner=np.arange(len(own)))
        nearest = (
            pd.merge_asof(
                other[["utc_s"]], times, on="utc_s", direction="nearest", tolerance=reach_s
            )["partner"]
            .dropna()
            .astype(int)
            .drop_duplicates()
        )
        if nearest.empty:
            continue
        nearest = _some_of(nearest, _COMPARED_CLIPS)
        partners, rivals = own.iloc[nearest], _some_of(own, _RIVAL_CLIPS)
        is_rival = abs(partners["utc_s"].to_numpy()[:, None] - rivals["utc_s"].to_numpy()) >= clip_s
        heard, at_once, at_other_times = (
            _phases(catalogue.read(some)) for some in (other.iloc[nearest.index], partners, rivals)
        )
        wins = sum(
            _likeness(clip, partner) > _likeness(clip, at_other_times[fits])
            for clip, partner, fits in zip(heard, at_once[:, None], is_rival, strict=True)
        )
        if stats.binom.sf(wins - 1, len(heard), np.mean(1 / (is_rival.sum(axis=1) + 1))) < _CHANCE:
            return True
        is_unanimous &= wins == len(heard)
    return is_unanimous


def _some_of(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    return rows.iloc[np.unique(np.linspace(0, len(rows) - 1, most).astype(int))]


def _phases(waveforms: NDArray[np.float32]) -> NDArray[np.complex64]:
    """Spectra with the same level at every frequency, so that no hum or rumble decides."""
    taper = signal.windows.tukey(waveforms.shape[1], 0.1).astype(np.float32)
    centred = waveforms - waveforms.mean(axis=1, keepdims=True)
    spectra = fft.rfft(centred * taper, fft.next_fast_len(2 * len(taper), real=True))
    return np.asarray(spectra / (np.abs(spectra) + 1e-30))


def _likeness(phases: NDArray[np.complex64], others: NDArray[np.complex64]) -> float:
    """The highest correlation of a clip with any of some others, at any lag."""
    return float(np.abs(fft.irfft(others * phases.conj())).max(initial=0))


def _reused_names(pool: pd.DataFrame, test: pd.DataFrame, catalogue: Catalogue) -> list[str]:
    """The names that a database of clip files gives to different sounds in train and test."""
    place = ["file", "start"]
    ours, theirs = (
        rows[rows["kind"] == Kind.DATABASE].drop_duplicates([*place, "label"]).reset_index()
        for rows in (pool, test)
    )
    pairs = ours.merge(theirs, on=place)
    # One pair decides for a name. A pair of one class is the likeliest to be one sound.
    pairs = pairs.assign(differs=pairs["label_x"] != pairs["label_y"])
    pairs = pairs.sort_values("differs", kind="stable").drop_duplicates("file")
    ones, others = (catalogue.read(catalogue.rows.loc[pairs[c]]) for c in ("index_x", "index_y"))
    return [
        file
        for file, one, other in zip(pairs["file"], ones, others, strict=True)
        if not np.allclose(one, other, atol=0.1 * one.std())
    ]
