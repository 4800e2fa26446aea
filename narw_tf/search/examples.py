"""The examples of a search: reading them from tables and files, and keeping them for the page."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from narw_tf.annotations.labels import is_background_name, parse_label_map
from narw_tf.annotations.parsing import parse_boxes
from narw_tf.annotations.placing import Placer, is_inside
from narw_tf.annotations.reading import place_tables, why_no_row_fits, with_final_labels
from narw_tf.annotations.reviewed import REJECTED
from narw_tf.audio.resampling import resampled
from narw_tf.errors import InputError
from narw_tf.models.convolution import Floats
from narw_tf.outputs import replaced_atomically
from narw_tf.recordings import storage
from narw_tf.recordings.reading import probe, read_audio, read_spans
from narw_tf.scan.results import ScanResults
from narw_tf.search.boxes import Box, Span, background_noise, find_box
from narw_tf.search.config import SearchConfig

log = logging.getLogger(__name__)

EXAMPLES_FILE = "examples.npz"
MIN_QUERY_S, MAX_QUERY_S = 0.01, 60
MAX_EXAMPLES = 1000

_MOST_KEPT = 24  # For the page.
_AROUND_POINT_S = 3.0
_SHORTEST_BOX_S = 0.002  # A shorter one is a point.


class _TooFaintError(InputError):
    """An example's box is incomplete, and the audio does not show the rest."""


@dataclass(frozen=True)
class Example:
    """A box in a recording, or in a query file.

    Attributes:
        label: Empty for a counter-example of every label.
        rate_hz: That of the file.
        is_query: Whether the file holds little but the sound, and so perhaps no background.
    """

    label: str
    path: Path
    rate_hz: int
    channel: int
    box: Box
    is_counter_example: bool = False
    is_query: bool = False

    @property
    def length_s(self) -> float:
        return self.box.end_s - self.box.start_s

    def audio(self, start: int, samples: int, rate_hz: int) -> Floats:
        """Return mono samples at a rate. Beyond a query is noise, and beyond a recording zeros."""
        if not self.is_query:
            (span,) = read_spans(self.path, [start], samples, rate_hz, lambda *_: None)
            return np.ascontiguousarray(span[:, self.channel - 1])
        whole = read_audio(self.path, self.rate_hz)[0][:, self.channel - 1]
        whole = _at_rate(whole, self.rate_hz, rate_hz)
        is_close_cut = np.count_nonzero(whole) < 2 * self.length_s * rate_hz
        span = background_noise(whole, samples) if is_close_cut else np.zeros(samples, np.float32)
        own, first = whole[max(start, 0) : max(start + samples, 0)], max(-start, 0)
        span[first : first + len(own)] = np.where(own, own, span[first : first + len(own)])
        return span

    def with_margins(self, rate_hz: int) -> tuple[Floats, float]:
        """Return the sound with its own length on either side, and the time of its first sample."""
        start = round((self.box.start_s - self.length_s) * rate_hz)
        return self.audio(start, round(3 * self.length_s * rate_hz), rate_hz), start / rate_hz


class ShownExample(NamedTuple):
    """An example as the page shows it. Its times count from the start of `samples`.

    Attributes:
        key: A digest of the audio, under which a browser may cache its picture.
    """

    key: str
    label: str
    caption: str
    is_counter_example: bool
    samples: Floats
    rate_hz: int
    start_s: float
    end_s: float
    low_hz: float
    high_hz: float


def read_examples(config: SearchConfig, recordings: Mapping[str, Path]) -> list[Example]:
    """Read the table and the queries of a search, given its recordings by name."""
    examples = _from_table(config, recordings) if config.examples else []
    labels = {example.label for example in examples if not example.is_counter_example}
    if config.label and len(labels) > 1:
        raise InputError(
            f"{config.examples} has the labels {', '.join(sorted(labels))}, and --label can name "
            "only one; rename them with --label_map"
        )
    if config.label:
        examples = [
            replace(example, label=config.label) if example.label in labels else example
            for example in examples
        ]
    examples += _from_queries(cast(tuple[str, ...], config.query), config.label, config.band())
    if all(example.is_counter_example for example in examples):
        raise InputError(f"{config.examples} has no box around a sound to search for; add one")
    return examples


def boxed_example(
    label: str, path: Path, channel: int, span_s: Span, band_hz: Span | None
) -> Example:
    """Return the example in a span of a recording, and find its band or its length if need be."""
    info = probe(path)
    top_hz = info.rate_hz / 2
    if not 1 <= channel <= info.channels:
        raise InputError(f"{path} has no channel {channel}; correct the example's channel")
    is_whole_height = band_hz and band_hz[0] <= 0.01 * top_hz and band_hz[1] >= 0.95 * top_hz
    if band_hz and (is_whole_height or band_hz[1] <= band_hz[0]):
        band_hz = None
    place = f"the example at {span_s[0]:g} s of {path}"
    _require_band(place, band_hz, info.rate_hz)
    length_s = span_s[1] - span_s[0]
    if length_s > MAX_QUERY_S:
        raise InputError(
            f"{place} lasts {length_s:g} s, and the limit is {MAX_QUERY_S} s; draw the box around "
            "one sound"
        )
    is_point = length_s < _SHORTEST_BOX_S
    example = Example(label, path, info.rate_hz, channel, Box(*span_s, *(band_hz or (0, top_hz))))
    if band_hz and not is_point:
        return example
    margin_s = _AROUND_POINT_S if is_point else 2 * length_s
    first = max(round((span_s[0] - margin_s) * info.rate_hz), 0)
    last = min(round((span_s[1] + margin_s) * info.rate_hz), info.frames)
    first_s = first / info.rate_hz
    within_s = span_s[0] - first_s, span_s[not is_point] - first_s
    found = find_box(
        example.audio(first, last - first, info.rate_hz), info.rate_hz, within_s, band_hz
    )
    if not found:
        raise _TooFaintError(
            f"no sound stands out in {place}; give its start, its end and its band, in the table "
            "or as --band_hz"
        )
    if is_point:
        span_s = first_s + found[0].start_s, first_s + found[0].end_s
    return replace(example, box=Box(*span_s, *(band_hz or found[0][2:])))


def fingerprint(examples: Iterable[Example]) -> str:
    """Return a digest of the examples' sounds, boxes and labels, whatever their order."""
    digests = set()
    for example in examples:
        samples, _ = example.with_margins(example.rate_hz)
        stated = repr((example.label, example.is_counter_example, example.box[2:]))
        digests.add(hashlib.sha256(stated.encode() + samples.tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def keep_examples(path: Path, examples: Sequence[Example], rates_hz: Mapping[str, int]) -> None:
    """Write the first few examples of each label with their audio, at their labels' rates."""
    arrays, stated, counts = {}, list[dict[str, Any]](), dict[str, int]()
    for example in sorted(examples, key=lambda example: example.is_counter_example):
        counts[example.label] = counts.get(example.label, 0) + 1
        if counts[example.label] > _MOST_KEPT:
            continue
        rate_hz, box = rates_hz.get(example.label) or max(rates_hz.values()), example.box
        arrays[f"samples{len(stated)}"], first_s = example.with_margins(rate_hz)
        channel = f", channel {example.channel}" * (example.channel > 1)
        stated.append({
            "label": example.label or next(iter(rates_hz)),
            "caption": f"{storage.printable(example.path.name)}, {box.start_s:.2f} s{channel}",
            "is_counter_example": example.is_counter_example,
            "rate_hz": rate_hz,
            **box._replace(start_s=box.start_s - first_s, end_s=box.end_s - first_s)._asdict(),
        })  # fmt: skip
    with replaced_atomically(path) as scratch:
        np.savez(scratch, allow_pickle=False, stated=json.dumps(stated), **arrays)


def shown_examples(folder: Path, scan: ScanResults) -> list[ShownExample]:
    """Return the examples of a search, as far as they can be read."""
    if scan.config["command"] != "search":
        return []
    shown = []
    if "examples_fingerprint" in scan.config:
        damage = (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile)
        with suppress(*damage), np.load(folder / EXAMPLES_FILE) as kept:
            for number, stated in enumerate(json.loads(str(kept["stated"]))):
                shown.append(_shown(kept[f"samples{number}"], **stated))
        return shown
    sound = scan.classes[0]  # Searches with no model of their own kept only their queries' paths.
    for path in map(storage.as_path, scan.config.get("query", ())[:_MOST_KEPT]):
        with suppress(InputError):
            samples = read_audio(path, sound.sample_rate_hz, min_rate_hz=1)[0].mean(axis=1)
            box = Box(0, len(samples) / sound.sample_rate_hz, *sound.bands_hz[0])._asdict()
            stated = {"label": sound.label, "caption": path.name, "rate_hz": sound.sample_rate_hz}
            shown.append(_shown(samples, is_counter_example=False, **stated, **box))
    return shown


def _shown(samples: Floats, **stated: Any) -> ShownExample:
    digest = hashlib.sha256(samples.tobytes() + json.dumps(stated).encode())
    return ShownExample(key=digest.hexdigest()[:16], samples=samples, **stated)


def _from_table(config: SearchConfig, recordings: Mapping[str, Path]) -> list[Example]:
    table, notes = Path(config.examples or "").expanduser(), list[str]()
    rows = _placed_rows(config, table, recordings, notes)
    renames = parse_label_map(config.label_map)
    # Unlabelled rows are named after their table, and never taken for a right whale's.
    if not (rows["label"].fillna("").astype(bool).any() or "" in renames):
        rows["label"] = table.name.partition(".")[0] or "sound"
    rows["label"] = rows["label"].fillna("")
    is_rejected = rows["verdict"] == REJECTED
    rows = with_final_labels(rows.assign(verdict=rows["verdict"].mask(is_rejected)), renames, notes)
    is_background = rows["label"].map(is_background_name).astype(bool)
    if is_background.all() and not is_rejected.any():  # Then that is the name of the sound.
        is_background[:] = False
    rows = rows.assign(is_counter_example=is_rejected | is_background)[rows["label"] != ""]
    rows["label"] = rows["label"].mask(is_background, "")
    if len(rows) > MAX_EXAMPLES:
        raise _too_many("--examples", len(rows))
    for note in dict.fromkeys(notes):
        log.info(note)
    examples, faint = list[Example](), []
    for row in rows.to_dict("records"):
        drawn_hz = float(row["low_hz"]), float(row["high_hz"])
        band_hz = config.band() or (None if np.isnan(drawn_hz).any() else drawn_hz)
        path, channel = row["path"], int(row["channel"])
        span_s = float(row["start"]), float(row["end"])
        if row["is_counter_example"]:  # Only its place matters, and there may be no sound in it.
            box = Box(span_s[0], max(span_s[1], span_s[0] + MIN_QUERY_S), *(band_hz or (0, 0)))
            examples.append(Example(row["label"], path, probe(path).rate_hz, channel, box, True))
            continue
        try:
            examples.append(boxed_example(row["label"], path, channel, span_s, band_hz))
        except _TooFaintError as error:
            faint.append((error, row["label"], path, channel, span_s))
    for refusal, label, path, channel, span_s in faint:  # They take the size of a clearer one.
        clear = next((e for e in examples if e.label == label and not e.is_counter_example), None)
        if not clear:
            raise refusal
        if span_s[1] - span_s[0] < _SHORTEST_BOX_S:
            span_s = span_s[0] - clear.length_s / 2, span_s[0] + clear.length_s / 2
        examples.append(boxed_example(label, path, channel, span_s, clear.box[2:]))
    return examples


def _placed_rows(
    config: SearchConfig, table: Path, searched: Mapping[str, Path], notes: list[str]
) -> pd.DataFrame:
    """The table's rows with their `path`: the file that they name, a searched one, or one near."""

    def placed(recordings: Mapping[str, Path]) -> pd.DataFrame:
        placer = Placer(recordings, config.timezone, config.time_pattern)
        parse = partial(parse_boxes, zone=placer.zone, label_column=config.label_column)
        rows = place_tables([table], parse, placer, notes)
        return rows.assign(path=rows["filename"].map(recordings))

    folder, rows = table if table.is_dir() else table.parent, placed(searched)
    named = {name: folder / name for name in rows["name"].unique() if _is_file(folder / name)}
    if named:
        rows = rows.mask(rows["name"].isin(list(named)), placed(named), axis=0)
    is_unmatched = rows["placement"] == "unmatched"
    if is_unmatched.any():
        with suppress(InputError):
            rows = rows.mask(is_unmatched, placed(storage.find_audio(folder)), axis=0)
    if not is_inside(rows).all():
        first = rows[~is_inside(rows)]
        raise InputError(
            f"{why_no_row_fits(first)} (an example's recording must be among those searched, lie "
            "in the table's folder, or be named by its path)"
            if len(first) == len(rows)
            else f"{first['table'].iloc[0].path}, row {first['row'].iloc[0]}: this example lies in "
            "no recording; correct its time, or name its file by its path"
        )
    return rows


def _is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # A cell may be too long for a name, or hold a NUL.
        return path.is_file()
    return False


def _from_queries(paths: Sequence[str], label: str | None, band_hz: Span | None) -> list[Example]:
    """The queries are examples of one sound, which is named after them."""
    roots = [storage.as_path(path) for path in paths]
    files = {storage.absolute(f): f for root in roots for f in storage.find_audio(root).values()}
    if len(files) > MAX_EXAMPLES:
        raise _too_many("--query", len(files))
    names = list(dict.fromkeys(storage.printable(storage.absolute(root).stem) for root in roots))
    label = label or "+".join(names[:3] + ["others"] * (len(names) > 3))
    return [_from_query(label, file, band_hz) for file in files]


def _from_query(label: str, path: Path, band_hz: Span | None) -> Example:
    info = probe(path)
    if not MIN_QUERY_S <= info.duration_s <= MAX_QUERY_S:
        raise InputError(
            f"{path} lasts {info.duration_s:g} s, and a query must last {MIN_QUERY_S} to "
            f"{MAX_QUERY_S} s; cut out one example, with a little of the background around it"
        )
    _require_band(str(path), band_hz, info.rate_hz)
    samples, _ = read_audio(path, info.rate_hz)
    channels = {n: signal for n, signal in enumerate(samples.T, 1) if np.ptp(signal)}
    if not channels:
        raise InputError(f"{path} holds only digital silence; give an example of the sound")
    found = []
    for channel, signal in channels.items():
        # A sound that fills the file stands out only from the noise that is put around it.
        margin = background_noise(signal, 2 * len(signal)).reshape(2, -1)
        span_s = info.duration_s, 2 * info.duration_s
        alone = find_box(signal, info.rate_hz, None, band_hz)
        within = alone or find_box(
            np.r_[margin[0], signal, margin[1]], info.rate_hz, span_s, band_hz
        )
        if within:
            box = within[0] if alone else within[0]._replace(start_s=0, end_s=info.duration_s)
            found.append((within[1], channel, box))
    if not found:
        raise InputError(f"no sound stands out in {path}; draw a box around it, for --examples")
    _, channel, box = max(found)
    where = f" of channel {channel}" * (info.channels > 1)
    log.info("The example in %s is the sound from %.2f to %.2f s%s.", path, *box[:2], where)
    box = Box(*box[:2], *(band_hz or box[2:]))
    return Example(label, path, info.rate_hz, channel, box, is_query=True)


def _require_band(place: str, band_hz: Span | None, rate_hz: int) -> None:
    if band_hz and band_hz[0] >= 0.45 * rate_hz:
        raise InputError(
            f"{place} is sampled at {rate_hz:,} Hz, and holds nothing from {band_hz[0]:g} to "
            f"{band_hz[1]:g} Hz; correct the band"
        )


def _too_many(flag: str, count: int) -> InputError:
    return InputError(
        f"{flag} has {count:,} examples, and the limit is {MAX_EXAMPLES:,}; with so many, train a "
        "model with narw_tf.run"
    )


def _at_rate(signal: Floats, from_hz: int, to_hz: int) -> Floats:
    return np.concatenate(list(resampled([signal[:, None]], from_hz, to_hz)))[:, 0]
