"""Finding the background clips that resemble the marked calls, as people seldom mark them all.

Every window of a clip is compared with the marks in the general embedding. The bar lies between
what plain background scores and what the marks score among themselves, so it suits any sound.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from narw_tf.audio.spectrogram import POWER_FLOOR
from narw_tf.clips.clip_set import Clips
from narw_tf.models import picture
from narw_tf.models.convolution import Floats
from narw_tf.models.embedding import embedding_step, general_layers, unit_length

# The bar, from 0 at plain background to 1 at the median mark. Where the marks far outnumber the
# suspects they are nearly complete, and hard negatives are worth more than the last few calls.
_BAR, _BAR_IF_COMPLETE, _COMPLETE_MARKS_PER_SUSPECT = 0.65, 0.9, 2
_PLAIN_QUANTILE = 0.25  # Below the median, as calls may fill half of the background.
_LEAST_RISE = 0.3  # Of the cosine. Plain background varies by nearly as much.
_NEAREST_MARKS, _MOST_MARKS, _CENTRE_CLIPS = 3, 200, 100
_MARK_REACH_WINDOWS = 4  # Half a sound on either side of a mark's middle.
_FRAMES_PER_WINDOW, _FRAMES_PER_PASS = 2, 1024
_MOST_SOUNDS_PER_CLIP = 16  # Bounds the work.


@dataclass(frozen=True)
class Screening:
    """A `selection.Screen` for sounds of `sound_s`, in the band that a model hears."""

    band_hz: tuple[float, float]
    sound_s: float

    def __call__(
        self, marks: Clips, background: Floats, test: Floats, notes: list[str]
    ) -> tuple[Floats, Floats]:
        rate_hz, labels = marks.rate_hz, np.unique(marks.labels)
        # A class needs two marks, to show how alike its calls are.
        members = [np.flatnonzero(marks.labels == label)[:_MOST_MARKS] for label in labels]
        members = [some for some in members if len(some) > 1]
        excess = np.full(len(background) + len(test), -np.inf, np.float32)
        if not members:
            return excess[: len(background)], excess[len(background) :]
        sample = background[:: len(background) // _CENTRE_CLIPS + 1]
        centre = np.concatenate(list(self._embedded(sample, rate_hz))).mean(axis=(0, 1))

        def directions(waveforms: Floats) -> Iterator[Floats]:
            for rows in self._embedded(waveforms, rate_hz):
                yield unit_length((rows - centre).reshape(-1, len(centre))).reshape(rows.shape)

        marked = [np.concatenate(list(directions(marks.waveforms[some]))) for some in members]
        middles = [windows[:, windows.shape[1] // 2] for windows in marked]
        likeness = np.hstack(
            [
                [_likeness(windows @ templates.T) for templates in middles]
                for side in (background, test)
                for windows in directions(side)
            ]
        )
        for some, windows, scores in zip(members, marked, likeness, strict=True):
            label = marks.labels[some[0]]
            plain = float(np.quantile(scores[: len(background)], _PLAIN_QUANTILE))
            rise = float(np.median(_likeness_to_the_others(windows))) - plain
            if rise < _LEAST_RISE:
                notes.append(
                    f"Unmarked calls of {marks.class_names[label]} cannot be told from the "
                    "background, so some may be trained on as such. If you have not marked them "
                    "all, mark some background too, and pass --partial_annotations."
                )
            bar = plain + max(_BAR * rise, _LEAST_RISE)
            suspects = np.count_nonzero(scores[: len(background)] > bar)
            if np.count_nonzero(marks.labels == label) > _COMPLETE_MARKS_PER_SUSPECT * suspects:
                bar = plain + max(_BAR_IF_COMPLETE * rise, _LEAST_RISE)
            excess = np.maximum(excess, scores - bar)
        return excess[: len(background)], excess[len(background) :]

    def _embedded(self, waveforms: Floats, rate_hz: int) -> Iterator[Floats]:
        """Yield `(clips, windows, d)`. Clips are joined, so that a call on a border is whole."""
        clip_s = waveforms.shape[1] / rate_hz
        sound_s = min(max(self.sound_s, clip_s / _MOST_SOUNDS_PER_CLIP), clip_s / 2)
        low_hz, high_hz = self.band_hz
        view = picture.Picture.of(low_hz, high_hz, sound_s / picture.SOUND_FRAMES, rate_hz)
        sound_hz = low_hz / picture.BELOW, high_hz / picture.ABOVE  # Without the model's margins.
        layers = {layer.name: layer for layer in general_layers(view, sound_hz, rate_hz)}
        embed = embedding_step(layers["general"])
        windows = waveforms.shape[1] // view.frame_samples // _FRAMES_PER_WINDOW
        frames, margin = windows * _FRAMES_PER_WINDOW, picture.FRAMES // 2
        plain = np.ones((frames, picture.BANDS), np.float32)
        clips_per_pass = _FRAMES_PER_PASS // frames
        for first in range(0, len(waveforms), clips_per_pass):
            count = min(clips_per_pass, len(waveforms) - first)
            ratios = np.concatenate(
                [
                    _ratios(waveforms[n], view)[:frames] if 0 <= n < len(waveforms) else plain
                    for n in range(first - 1, first + count + 1)
                ]
            )
            seen = ratios[frames - margin + 1 :][: count * frames + 2 * margin]
            yield embed(picture.picture_maps(seen))[: count * windows].reshape(count, windows, -1)


def _ratios(waveform: Floats, view: picture.Picture) -> Floats:
    """Each band's power over its background in this clip alone, as for a mark."""
    overhang = view.window_samples - view.hop_samples
    power = view.power(np.pad(waveform, (overhang // 2, overhang - overhang // 2), "reflect"))
    background = np.sort(power, axis=0)[int(len(power) * picture.BACKGROUND_QUANTILE)]
    floor = background.max() * picture.DEEPEST_BACKGROUND + POWER_FLOOR
    return np.asarray(power / np.maximum(background, floor))


def _likeness(cosines: Floats) -> Floats:
    """From `(clips, windows, marks)` to each clip's best mean over the nearest marks."""
    return np.asarray(np.sort(cosines)[..., -_NEAREST_MARKS:].mean(axis=2).max(axis=1))


def _likeness_to_the_others(marks: Floats) -> Floats:
    """What each of the marks, given as `(marks, windows, d)`, would score if it were unmarked."""
    middle = marks.shape[1] // 2
    near = marks[:, middle - _MARK_REACH_WINDOWS : middle + _MARK_REACH_WINDOWS + 1]
    cosines = near @ marks[:, middle].T
    return _likeness(np.array([np.delete(own, n, axis=1) for n, own in enumerate(cosines)]))
