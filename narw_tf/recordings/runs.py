"""Runs: files that follow each other without a gap, read as one signal."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narw_tf.audio.decoder import AudioInfo, Decoder, Samples
from narw_tf.audio.resampling import TiledResampler, length_at, tile_sizes
from narw_tf.errors import InputError
from narw_tf.recordings.reading import open_audio

_PIECE_VALUES = 2**18


class Part(NamedTuple):
    """One file of a run, or a piece that was kept of a file that is gone.

    Attributes:
        key: What the caller knows the file by.
        first_frame: Where it begins in the run.
        source: The file's path, or the piece's samples.
    """

    key: int
    first_frame: int
    frames: int
    source: Path | Samples

    @property
    def end_frame(self) -> int:
        return self.first_frame + self.frames


class UnreadablePartError(Exception):
    """A file of a run failed. The arguments are its key and the `InputError`."""


class Piece(NamedTuple):
    """Some consecutive frames of a run. Audio that is missing is zeros, and has no `part`."""

    samples: Samples
    part: Part | None = None
    decoder: Decoder | None = None


@dataclass(frozen=True)
class Run:
    """A signal of `frames` frames, which is silent where it has no part.

    Attributes:
        info: The rate and the channels of its files.
        columns: The channels to read, from 0.
    """

    parts: Sequence[Part]
    frames: int
    info: AudioInfo
    columns: Sequence[int]

    def sample_at(self, frame: int, rate_hz: int) -> int:
        return length_at(frame, self.info.rate_hz, rate_hz)

    def resampler(self, rate_hz: int, wanted: range) -> TiledResampler:
        return TiledResampler(self.info.rate_hz, rate_hz, len(self.columns), self.frames, wanted)

    def between(self, first_frame: int, last_frame: int) -> "Run":
        """Return the same run with only the parts that hold some of these frames."""
        low = bisect_right(self.parts, first_frame, key=lambda part: part.end_frame)
        high = bisect_left(self.parts, last_frame, key=lambda part: part.first_frame)
        return replace(self, parts=self.parts[low:high])

    def missing_samples(self, rate_hz: int) -> list[tuple[int, int]]:
        """Return the spans that no part holds, widened by the resampler's reach."""
        _, reach = tile_sizes(self.info.rate_hz, rate_hz, len(self.columns))
        ends = [0, *(part.end_frame for part in self.parts)]
        starts = [*(part.first_frame for part in self.parts), self.frames]
        return [
            (self.sample_at(end - reach, rate_hz), self.sample_at(start + reach, rate_hz))
            for end, start in zip(ends, starts, strict=True)
            if end < start
        ]

    def decode(self, first_frame: int, last_frame: int) -> Iterator[Piece]:
        """Yield these frames in pieces. Raises UnreadablePartError if a file fails."""
        position = first_frame
        for part in self.between(first_frame, last_frame).parts:
            yield from self._silence(part.first_frame - position)
            low = max(first_frame - part.first_frame, 0)
            high = min(last_frame - part.first_frame, part.frames)
            position = part.first_frame + high
            if isinstance(part.source, np.ndarray):
                yield Piece(part.source[low:high], part)
                continue
            try:
                yield from self._decode_file(part, part.source, low, high)
            except InputError as error:
                raise UnreadablePartError(part.key, error) from None
        yield from self._silence(last_frame - position)

    def excerpts(self, starts: Sequence[int], samples: int, rate_hz: int) -> Iterator[Samples]:
        """Yield `samples` from each of ascending `starts`, with zeros beyond the run's ends."""
        total, channels = self.sample_at(self.frames, rate_hz), len(self.columns)
        for group in self._groups(starts, samples, rate_hz):
            wanted = range(max(group[0], 0), min(group[-1] + samples, total))
            resampler = self.resampler(rate_hz, wanted)
            decoded = self.decode(resampler.first_frame, resampler.last_frame)
            tiles = (tile for piece in decoded for tile in resampler.add(piece.samples))
            recent, end = np.zeros((samples, channels), np.float32), wanted.start
            for start in group:
                while end < start + samples:
                    tile = next(tiles, np.zeros((samples, channels), np.float32))
                    recent, end = np.concatenate([recent[-samples:], tile]), end + len(tile)
                yield recent[start - end :][:samples]

    def _groups(self, starts: Sequence[int], samples: int, rate_hz: int) -> list[list[int]]:
        """Excerpts that are read in one go: near ones, or all where seeking is not exact."""
        tile_s, _ = tile_sizes(self.info.rate_hz, rate_hz, len(self.columns))
        is_lossy = self.info.bit_depth is None
        groups: list[list[int]] = []
        for start in starts:
            if groups and (is_lossy or start - groups[-1][-1] < samples + tile_s * rate_hz):
                groups[-1].append(start)
            else:
                groups.append([start])
        return groups

    def _decode_file(self, part: Part, path: Path, low: int, high: int) -> Iterator[Piece]:
        with open_audio(path, whole=high - low > part.frames / 2) as decoder:
            info = decoder.info
            has_format = (info.rate_hz, info.channels) == (self.info.rate_hz, self.info.channels)
            if not has_format or info.frames < part.frames:
                raise InputError(f"{path} changed while it was scanned; repeat the command")
            for block in _blocks(decoder, low, high):
                is_chosen = len(self.columns) < info.channels
                yield Piece(block[:, self.columns] if is_chosen else block, part, decoder)

    def _silence(self, frames: int) -> Iterator[Piece]:
        step = _PIECE_VALUES // len(self.columns)
        for done in range(0, frames, step):
            yield Piece(np.zeros((min(step, frames - done), len(self.columns)), np.float32))


def _blocks(decoder: Decoder, low: int, high: int) -> Iterator[Samples]:
    if low and decoder.seeks_exactly:
        step = _PIECE_VALUES // decoder.info.channels
        for first in range(low, high, step):
            yield decoder.read(first, min(step, high - first))
        return
    position = 0
    for block in decoder.blocks():
        if position + len(block) > low:
            yield block[max(low - position, 0) : high - position]
        position += len(block)
        if position >= high:
            return
