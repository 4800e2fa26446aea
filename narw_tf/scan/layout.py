"""How a scan's recordings lie in runs, on the grid of windows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from narw_tf.audio.decoder import AudioInfo
from narw_tf.audio.resampling import length_at
from narw_tf.models.windows import Grid
from narw_tf.recordings.recording import Recording
from narw_tf.recordings.runs import Part, Run
from narw_tf.scan.database import Entry, Scan, unpacked


class Placed(NamedTuple):
    """A recording that counts, and its frames on the grid."""

    entry: Entry
    recording: Recording
    info: AudioInfo
    frames: range

    def samples(self, rate_hz: int) -> range:
        first, end = self.frames.start, self.frames.stop
        return range(*(length_at(frame, self.info.rate_hz, rate_hz) for frame in (first, end)))


class Segment(NamedTuple):
    """Joined files that share a grid.

    That is all the files of a run, unless some have scores that cannot be computed again: those of
    a removed file or of an older folder stay on the grid that they have, and a new segment begins.

    Attributes:
        heard: The `files`, and then any of the next segment that their last windows reach into.
        run: The audio of those.
    """

    files: Sequence[Placed]
    heard: Sequence[Placed]
    run: Run

    def windows(self, file: Placed, grid: Grid) -> range:
        """Return the windows that begin in a file."""
        total = self.run.sample_at(self.run.frames, grid.rate_hz)
        return grid.windows_in(file.samples(grid.rate_hz), total)


def lay_out(scan: Scan) -> list[list[Segment]]:
    """Return the segments of each run, in the order of the names."""
    edges = defaultdict(list)
    for id_, first_frame, _, samples in scan.database.execute("SELECT * FROM edges ORDER BY 1, 2"):
        edges[id_].append((first_frame, samples))
    reach_s = edge_s(scan)

    def parts(file: Placed) -> Iterator[Part]:
        if file.entry.is_present:
            yield Part(file.entry.id, file.frames.start, len(file.frames), file.entry.path)
            return
        for first_frame, content in edges[file.entry.id]:
            samples = unpacked(content)
            yield Part(file.entry.id, file.frames.start + first_frame, len(samples), samples)

    def segment(run: Sequence[Placed], first: int, end: int) -> Segment:
        heard, info = list(run[first:end]), run[first].info
        limit = heard[-1].frames.stop + reach_s * info.rate_hz
        for index in range(end, len(run)):
            position = heard[-1].frames.stop
            if position >= limit:
                break
            file = run[index]
            heard.append(file._replace(frames=range(position, position + file.info.frames)))
        columns = [number - 1 for number in scan.channels_of(info)]
        audio = [part for file in heard for part in parts(file)]
        return Segment(run[first:end], heard, Run(audio, heard[-1].frames.stop, info, columns))

    segments = []
    for run in _runs(scan):
        breaks = [n for n in range(1, len(run)) if run[n].frames.start != run[n - 1].frames.stop]
        limits = zip([0, *breaks], [*breaks, len(run)], strict=True)
        segments.append([segment(run, first, end) for first, end in limits])
    return segments


def edge_s(scan: Scan) -> float:
    """Return how much of a file's end is needed to score, and measure, all that a join changes."""
    grids = [model.grid for model in scan.models]
    reaches = (g.samples(2 * g.context_windows + 2) / g.rate_hz + 3 * g.window_s for g in grids)
    return max(reaches, default=0) + max((300 / grid.rate_hz for grid in grids), default=0)


def _runs(scan: Scan) -> Iterator[list[Placed]]:
    counting = {
        entry.id: Placed(entry, recording, entry.info, range(entry.info.frames))
        for entry, recording in scan.shown()
        if entry.info and entry.original is None and scan.channels_of(entry.info)
    }
    following = {file.entry.previous: file for file in counting.values()}
    models = scan.models
    for first in counting.values():
        if first.entry.previous in counting:
            continue
        run: list[Placed] = []
        file: Placed | None = first
        while file:
            position = run[-1].frames.stop if run else 0
            for model in reversed(models):
                state = scan.states.get((file.entry.id, model.id))
                if state and (state.blocks is None or not file.entry.is_present):
                    position = state.position
            run.append(file._replace(frames=range(position, position + file.info.frames)))
            file = following.get(file.entry.id)
        yield run
