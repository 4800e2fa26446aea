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


@pytest.mark.parametrize(
    ("rate_hz", "settings", "simulated_share"),
    [(1000, {}, 0), (1000, {}, 1), (32_000, WHISTLES, 0)],
)
def test_every_class_is_at_times_50_db_over_the_sea(rate_hz, settings, simulated_share):
    clips = noise_clips(rate_hz, count=1024)
    carrier = np.cos(2 * np.pi * 0.2 * np.arange(len(UPCALL))) if settings else 1
    clips.waveforms[clips.labels == 1, 600:1300] += 4 * UPCALL * carrier
    augmenter = Augmenter(clips, ("level",), simulated_share, 0, **settings)
    batch = augmenter.batch(0, clips.waveforms, clips.labels)
    loudest_db = level_db(batch.reshape(len(batch), 10, -1)).max(axis=1)
    shares = [np.mean(loudest_db[clips.labels == label] > 25) for label in (0, 1)]
    assert min(shares) > 0.04 and max(shares) < 2 * min(shares)
    assert min(loudest_db[clips.labels == label].max() for label in (0, 1)) > 45


def test_noise_in_the_clip_of_a_faint_call_is_not_brought_close_as_a_call():
    clips = noise_clips(count=512)
    batch = Augmenter(clips, ("level",), 0, 0).batch(0, clips.waveforms, clips.labels)
    assert level_db(batch[clips.labels == 1]).max() < 3 < level_db(batch[clips.labels == 0]).max()
