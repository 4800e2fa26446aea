"""`level` brings some sounds close: far above the sea, and with a reverberant tail."""

import numpy as np
import pytest
from scipy import signal

from narw_tf.clips.augmentation import Augmenter
from narw_tf.simulation import nearness
from tests.clips.test_ocean import WHISTLES, noise_clips

TIME_S = np.arange(700) / 1000
UPCALL = signal.chirp(TIME_S, 100, TIME_S[-1], 200) * signal.windows.tukey(len(TIME_S), 0.3)


def level_db(waveforms):
    return 10 * np.log10(np.mean(waveforms**2, axis=-1) + 1e-12)


def test_the_foreground_is_the_call_without_the_sea():
    call = np.pad(2 * UPCALL, (600, 700))
    sea = np.random.default_rng(0).normal(size=2000)
    sound, peak_db = nearness.foreground(sea + call, 192, (0.026, 0.438))
    assert peak_db > nearness.CLEAR_PEAK_DB > nearness.foreground(sea, 192, (0.026, 0.438))[1]
    assert np.corrcoef(sound, call)[0, 1] > 0.9 > np.corrcoef(sea + call, call)[0, 1]
    assert level_db(sound[:300]) < level_db(sound[800:1100]) - 60


def test_a_tail_follows_its_sound_and_never_wraps_round():
    call, rng = np.pad(UPCALL, (600, 700)), np.random.default_rng(0)
    heard = np.array([nearness.with_tail(rng, call, 1000) for _ in range(50)])
    assert level_db(heard[:, :600]).max() < -100
    assert level_db(heard[:, 1700:]).min() < -40 and level_db(heard[:, 1700:]).max() > -15


@pytest.mark.parametrize("simulated_share", [0, 1])
def test_upcalls_and_background_alike_are_at_times_50_db_over_the_sea(simulated_share):
    clips = noise_clips(count=1024)
    clips.waveforms[clips.labels == 1, 600:1300] += 4 * UPCALL
    augmenter = Augmenter(clips, ("level",), simulated_share, 0)
    batch = augmenter.batch(0, clips.waveforms, clips.labels)
    loudest_db = level_db(batch.reshape(len(batch), 10, -1)).max(axis=1)
    shares = [np.mean(loudest_db[clips.labels == label] > 25) for label in (0, 1)]
    assert min(shares) > 0.04 and max(shares) < 2 * min(shares)
    assert min(loudest_db[clips.labels == label].max() for label in (0, 1)) > 45


def test_other_calls_are_brought_close_but_no_noise_that_could_pass_for_them():
    clips = noise_clips(32_000, count=512)
    pulse = np.cos(2 * np.pi * 0.35 * np.arange(300)) * np.hanning(300)
    clips.waveforms[clips.labels == 1, 900:1200] += 6 * pulse
    batch = Augmenter(clips, ("level",), 0, 0, **WHISTLES).batch(0, clips.waveforms, clips.labels)
    assert level_db(batch[clips.labels == 0]).max() < 3
    assert level_db(batch[clips.labels == 1]).max() > 40


def test_no_class_is_brought_close_if_one_is_too_faint_for_it():
    clips = noise_clips(count=512)
    assert (
        level_db(Augmenter(clips, ("level",), 0, 0).batch(0, clips.waveforms, clips.labels)).max()
        < 3
    )


def test_a_call_that_fills_its_clip_is_brought_close_and_not_a_knock_beside_it():
    clips, tone = noise_clips(count=512), np.sin(2 * np.pi * 0.15 * np.arange(2000))
    clips.waveforms[clips.labels == 1] += 2 * tone
    clips.waveforms[clips.labels == 1, 1000:1020] *= 5
    augmenter = Augmenter(clips, ("level",), 0, 0, upcalls=False)
    calls = augmenter.batch(0, clips.waveforms, clips.labels)[clips.labels == 1]
    hz, power = signal.welch(calls[level_db(calls) > 20], 1000)
    assert len(power) > 15
    assert np.median(power[:, abs(hz - 150) < 15].sum(axis=1) / power.sum(axis=1)) > 0.5


def test_noise_in_a_padded_clip_is_no_foreground():
    padded = np.pad(np.random.default_rng(0).normal(size=800), 600)
    assert nearness.foreground(padded, 192, (0.026, 0.438))[1] < nearness.CLEAR_PEAK_DB


def test_a_near_sound_is_not_laid_over_a_call_that_it_would_bury():
    waveforms, targets = noise_clips().waveforms, np.eye(2)[np.arange(96) % 2]
    waveforms[::2] *= 100
    mixed, united = Augmenter(noise_clips(), ("mix",), 0, 0).overlap(0, waveforms, targets)
    assert (mixed != waveforms).any() and (united == targets).all()
