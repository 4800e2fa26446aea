"""All the clips that the sources offer, in one table, and reading those that are chosen."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from narw_tf.annotations.names import name_stem
from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.candidates import Candidates, Kind, candidate_rows
from narw_tf.data.clips import Clips, DataRequest
from narw_tf.data.databases import table_candidates
from narw_tf.data.decoding import check_length, decode_clips
from narw_tf.data.naming import choose_classes, label_indices, with_class_names
from narw_tf.data.recordings import identity, recording_candidates
from narw_tf.data.sources import Sources
from narw_tf.errors import InputError

DEFAULT_CLIP_SAMPLES = 3 * SAMPLE_RATE_HZ  # The study's.
MAX_SAMPLES_IN_MEMORY = 10**9  # 4 GB.


@dataclass(frozen=True)
class Catalogue:
    """`rows` are those of `candidates.candidate_rows`, with the number of their `source`."""

    rows: pd.DataFrame
    sources: list[Candidates]
    class_names: tuple[str, ...]
    clip_samples: int

    def read(self, rows: pd.DataFrame) -> NDArray[np.float32]:
        if len(rows) * self.clip_samples > MAX_SAMPLES_IN_MEMORY:
            raise InputError(
                f"{len(rows):,} clips are too many to hold in memory; use at most "
                f"{MAX_SAMPLES_IN_MEMORY // self.clip_samples:,}, with --positives and --negatives"
            )
        waveforms = np.empty((len(rows), self.clip_samples), np.float32)
        for number, members in rows.groupby("source").indices.items():
            waveforms[members] = self.sources[number].read(rows.iloc[members])
        return waveforms

    def clips(self, rows: pd.DataFrame, waveforms: NDArray[np.float32]) -> Clips:
        filenames = np.array(rows["filename"].tolist(), str)
        return Clips(
            waveforms,
            rows["label"].to_numpy(copy=True),
            filenames,
            self.class_names,
            SAMPLE_RATE_HZ,
        )


def training_classes(sources: Sources, request: DataRequest) -> tuple[str, ...]:
    folders = [file.class_name for file in sources.clip_files if file.split != "test"]
    counts = [_count(table.rows["label"]) for table in sources.tables if table.split != "test"]
    annotated = sources.annotated
    has_recordings = bool(annotated and any(r.split != "test" for r in annotated.recordings))
    if not (folders or counts or has_recordings):
        raise InputError(f"{request.data[0]} has only test data; add a train/ beside its test/")
    if annotated:
        counts.insert(0, _count(annotated.training_labels()))
    has_unannotated = bool(annotated and annotated.has_unannotated_training_audio())
    return choose_classes(
        list(dict.fromkeys(folders)), counts, request, has_unannotated=has_unannotated
    )


def make_catalogue(
    sources: Sources,
    request: DataRequest,
    class_names: tuple[str, ...],
    clip_samples: int | None,
    notes: list[str],
) -> Catalogue:
    """Without `clip_samples`, the length is that of the ready-made clips, if there are any."""
    parts = []
    if files := sources.clip_files:
        files = with_class_names(files, class_names, notes)
        crop = request.clip_samples is not None
        clips = decode_clips(
            files, class_names, notes, channel=request.channel, clip_samples=clip_samples, crop=crop
        )
        clip_samples = clips.clip_samples
        rows = candidate_rows(
            filename=[file.filename for file in files],
            label=clips.labels,
            kind=Kind.FOLDER,
            is_test=[file.split == "test" for file in files],
            item=np.arange(len(files)),
        )
        parts.append(Candidates(rows, lambda some: clips.waveforms[some["item"].to_numpy()]))
    if clip_samples is None:
        clip_samples = sources.tables[0].samples if sources.tables else DEFAULT_CLIP_SAMPLES
        check_length(clip_samples)

    by_stem = {}
    if annotated := sources.annotated:
        counts = _count(annotated.rows["label"])
        labels = label_indices(counts, class_names, "the annotations", notes)
        parts.append(recording_candidates(annotated, labels, clip_samples, request, notes))
        by_stem = {name_stem(each.path.name): identity(each.path) for each in annotated.recordings}
    for table in sources.tables:
        labels = label_indices(_count(table.rows["label"]), class_names, str(table.path), notes)
        parts.append(table_candidates(table, labels, clip_samples, by_stem, request))
    numbered = [part.rows.assign(source=number) for number, part in enumerate(parts)]
    return Catalogue(pd.concat(numbered, ignore_index=True), parts, class_names, clip_samples)


def _count(labels: Iterable[str]) -> Counter[str]:
    return Counter(label for label in labels if label)
