import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.clips.augmentation import AUGMENTATIONS, Augmenter
from narw_tf.clips.clip_set import Clips
from narw_tf.simulation import calls as simulation
from narw_tf.simulation.upsweeps import look_like_upcalls


def noise_clips(samples=2000, classes=2, gain=1.0):
    waveforms = np.random.default_rng(0).normal(0, gain, (48, samples)).astype(np.float32)
    return Clips(
        waveforms, np.arange(48) % classes, np.array([""] * 48), ("n", "u", "x")[:classes], 1000
    )


def augmented(clips, augmentations, share=0.0, step=0, seed=0):
    return Augmenter(clips, augmentations, share, seed).batch(step, clips.waveforms, clips.labels)


@given(
    st.integers(256, 9000), st.sets(st.sampled_from(AUGMENTATIONS)), st.sampled_from([0, 1, 1e4])
)
def test_any_length_and_level_gives_finite_clips_of_that_length(samples, augmentations, gain):
    clips = noise_clips(samples, gain=gain).take(np.arange(12))
    batch = augmented(clips, tuple(augmentations), share=0.5)
    assert batch.shape == clips.waveforms.shape
    assert np.isfinite(batch).all()


def test_a_batch_depends_on_its_seed_and_step_alone():
    one, same, later, other = (
        augmented(noise_clips(), AUGMENTATIONS, 0.5, step, seed)
        for step, seed in [(3, 1), (3, 1), (4, 1), (3, 2)]
    )
    np.testing.assert_array_equal(one, same)
    assert not np.allclose(one, later)
    assert not np.allclose(one, other)


def test_speed_moves_a_tone_by_up_to_22_percent_and_shift_a_click_by_a_tenth():
    clips = noise_clips(gain=0.01)
    clips.waveforms[:] += np.sin(2 * np.pi * 0.15 * np.arange(2000))
    clips.waveforms[:, 1000] = 50
    tones_hz = np.abs(np.fft.rfft(augmented(clips, ("speed",))[1::2])).argmax(axis=1) / 2
    assert 120 < tones_hz.min() < 132 and 170 < tones_hz.max() < 185
    clicks = augmented(clips, ("shift",))[1::2].argmax(axis=1)
    assert 800 <= clicks.min() < 900 and 1100 < clicks.max() <= 1200


def test_an_echo_trails_a_click_for_half_a_second_in_some_clips_of_each_class():
    clips = noise_clips(gain=0.001)
    clips.waveforms[:, 1000] = 1
    energy = augmented(clips, ("echo",)) ** 2
    is_heard = energy.any(axis=1)
    shares = energy[is_heard] / energy[is_heard].sum(axis=1, keepdims=True)
    assert (shares[:, 1000:1500].sum(axis=1) > 0.99).all()
    for label in (0, 1):
        direct = shares[clips.labels[is_heard] == label, 1000]
        assert direct.min() < 0.3 and direct.max() > 0.99


@pytest.mark.parametrize("label", [0, 1])
def test_colour_keeps_its_level_when_the_clips_of_a_class_are_padded_with_silence(label):
    clips = noise_clips(2001)
    clips.waveforms[clips.labels == label, 700:] = 0
    plain, coloured = (augmented(clips, ("speed", *more)) for more in ((), ("colour",)))
    assert np.abs(coloured).max() < 2 * np.abs(plain).max()
    assert not (np.abs(coloured.mean(axis=1)) > 0.3 * coloured.std(axis=1)).any()


def test_only_the_class_of_interest_gets_simulated_upcalls():
    clips = noise_clips(classes=3)
    plain, batch = augmented(clips, ()), augmented(clips, (), share=1.0)
    assert look_like_upcalls(batch[clips.labels == 1], batch[clips.labels == 0])
    np.testing.assert_array_equal(batch[clips.labels == 2], plain[clips.labels == 2])


def sweeps(kind, seed):
    rng = np.random.default_rng(seed)
    noises = [simulation.ocean_noise(rng, 2000) for _ in range(16)]
    return np.array([simulation.with_sweep(rng, n, kind, 3) if kind else n for n in noises])


@pytest.mark.parametrize(
    ("calls", "others", "expected"),
    [
        (simulation.UPCALL, None, True),
        (simulation.UPCALL, simulation.CONFUSERS[0], True),
        (simulation.UPCALL, simulation.UPCALL, False),
        (None, simulation.UPCALL, False),
        *((kind, None, False) for kind in simulation.CONFUSERS),
        (simulation.SweepKind((30, 45), (30, 70), (0.6, 1.2)), None, False),
        (simulation.SweepKind((70, 120), (60, 140), (0.2, 0.3)), None, False),
    ],
)
def test_other_sounds_do_not_pass_for_upcalls(calls, others, expected):
    assert look_like_upcalls(sweeps(calls, 1), sweeps(others, 2)) == expected


def with_sounds(*sounds):
    """Noise, and in each class a second of its sound, a function of time that varies a little."""
    clips, rng = noise_clips(classes=len(sounds)), np.random.default_rng(1)
    for waveform, label in zip(clips.waveforms, clips.labels, strict=True):
        time_s = np.arange(1000) / 1000 * rng.uniform(0.995, 1.005)
        waveform[rng.integers(200, 800) :][:1000] += 3 * np.hanning(1000) * sounds[label](time_s)
    return clips


def tone(hz):
    return lambda time_s: np.sin(2 * np.pi * hz * time_s)


def pulses(per_s):
    return lambda time_s: (
        np.random.default_rng(per_s).normal(0, 3, 1000) * (time_s * per_s % 1 < 0.3)
    )


@pytest.mark.parametrize("pitches_hz", [(300, 318), (200, 260), (0, 150, 162)])
def test_speed_keeps_classes_of_different_pitch_apart(pitches_hz):
    clips = with_sounds(*map(tone, pitches_hz))
    augmenter = Augmenter(clips, ("speed",), 0, 0)
    batches = np.stack([augmenter.batch(step, clips.waveforms, clips.labels) for step in range(5)])
    heard_hz = np.abs(np.fft.rfft(batches)).argmax(axis=2) / 2
    low, high = (heard_hz[:, clips.labels == pitches_hz.index(hz)] for hz in pitches_hz[-2:])
    assert low.max() < high.min()
    assert np.ptp(high) > 0.6 * (pitches_hz[-1] - pitches_hz[-2])
    assert "differ in pitch" in augmenter.notes[0]


@pytest.mark.parametrize(
    ("sounds", "is_limited"),
    [
        ((pulses(20), pulses(25)), True),
        ((tone(0), tone(300)), False),
        ((tone(90), tone(300)), False),
    ],
)
def test_speed_is_limited_only_where_it_could_change_a_class(sounds, is_limited):
    assert bool(Augmenter(with_sounds(*sounds), ("speed",), 0, 0).notes) == is_limited
