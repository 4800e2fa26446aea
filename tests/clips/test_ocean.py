"""The augmentations that depend on the band, and on whether the calls are upcalls."""

import numpy as np
import pytest
from scipy import signal

from narw_tf.clips.augmentation import AUGMENTATIONS, Augmenter
from narw_tf.clips.clip_set import Clips

WHISTLES = {"band_hz": (8000, 14_000), "upcalls": False}


def noise_clips(rate_hz=1000, samples=2000, classes=2, count=96):
    waveforms = np.random.default_rng(0).normal(size=(count, samples)).astype(np.float32)
    labels, names = np.arange(count) % classes, np.array([""] * count)
    return Clips(waveforms, labels, names, ("n", "u", "x")[:classes], rate_hz)


def augmented(clips, augmentations, **settings):
    return Augmenter(clips, augmentations, 0, 0, **settings).batch(0, clips.waveforms, clips.labels)


def ocean_alone(clips, **settings):
    """What `ocean` adds to those clips that get any, and each one's label."""
    batch = augmented(clips, ("ocean",), **settings)
    shares = (batch * clips.waveforms).sum(axis=1) / (clips.waveforms**2).sum(axis=1)
    added = batch - shares[:, None] * clips.waveforms
    has_some = added.std(axis=1) > 0.1
    return added[has_some], clips.labels[has_some]


def comes_and_goes(sounds):
    quarters = sounds.reshape(len(sounds), 4, -1).std(axis=2)
    return quarters.max(axis=1) > 2 * quarters.min(axis=1)


def test_passing_sounds_are_laid_over_upcalls_and_background_alike():
    added, labels = ocean_alone(noise_clips())
    assert set(labels[comes_and_goes(added)]) == {0, 1}


@pytest.mark.parametrize(("classes", "upcalls"), [(2, False), (3, True)])
def test_any_other_sound_gets_only_tones_that_outlast_the_clip(classes, upcalls):
    added, labels = ocean_alone(noise_clips(classes=classes), upcalls=upcalls)
    assert len(set(labels)) == classes and not comes_and_goes(added).any()


def test_tones_fall_into_the_models_band():
    added, _ = ocean_alone(noise_clips(32_000, 8000), **WHISTLES)
    hz, power = signal.welch(added, 32_000)
    assert len(added) > 5 and ((hz[power.argmax(axis=1)] - 11_000) ** 2 < 4500**2).all()


def test_level_makes_a_loud_whistle_fainter_but_never_buries_it():
    clips = noise_clips(32_000, 8000)
    whistle = 10 * np.sin(2 * np.pi * 11_000 / 32_000 * np.arange(2000))
    clips.waveforms[clips.labels == 1, 3000:5000] += whistle
    batch = augmented(clips, ("level",), **WHISTLES)[clips.labels == 1]
    amplitudes = batch[:, 3000:5000] @ whistle / (whistle @ whistle) * 10
    assert 0.5 < amplitudes.min() < 2 and amplitudes.max() > 6


@pytest.mark.parametrize(
    ("rate_hz", "samples", "band_hz"),
    [
        (125, 256, (7, 45)),
        (125, 256, (16, 24)),
        (500, 15_000, (20, 140)),
        (48_000, 24_000, (5e3, 21e3)),
    ],
)
def test_every_augmentation_works_in_any_band_whatever_the_gain(rate_hz, samples, band_hz):
    clips = noise_clips(rate_hz, samples, count=24)
    batch = augmented(clips, AUGMENTATIONS, band_hz=band_hz, upcalls=False)
    clips.waveforms[:] /= 1024
    faint = augmented(clips, AUGMENTATIONS, band_hz=band_hz, upcalls=False)
    assert batch.shape == clips.waveforms.shape and batch.std() > 0.5
    np.testing.assert_allclose(faint, batch, atol=1e-2)


def test_overlapping_clips_have_the_union_of_their_labels():
    kinds = np.array([[1, 0], [0, 1], [1, -1], [-1, 0], [0, 0]])
    targets, markers = np.tile(kinds, (40, 1)), np.eye(200, dtype=np.float32)
    mixed, united = Augmenter(noise_clips(), ("mix",), 0, 0).overlap(0, markers, targets)
    assert 40 < (mixed.sum(axis=1) == 2).sum() < 80
    for sources, union in zip(mixed, united, strict=True):
        for values, value in zip(targets[sources > 0].T, union, strict=True):
            assert value == (1 if 1 in values else -1 if -1 in values else 0)
