import numpy as np
import pytest
import soxr

from narw_tf.audio.resampling import TiledResampler, length_at


def part(signal, from_hz, to_hz, wanted):
    resampler = TiledResampler(from_hz, to_hz, signal.shape[1], len(signal), wanted)
    pieces = np.array_split(signal[resampler.first_frame : resampler.last_frame], 7)
    return np.concatenate([tile for piece in pieces for tile in resampler.add(piece)])


@pytest.mark.parametrize(
    ("from_hz", "to_hz", "channels"),
    [(48_000, 1000, 1), (22_051, 1000, 2), (2000, 1000, 1), (900, 1000, 1), (8000, 200, 1)],
)
def test_tiles_give_soxrs_samples_and_any_part_gives_the_same_bits(from_hz, to_hz, channels):
    signal = np.random.default_rng(0).normal(size=(40 * from_hz + 7, channels)).astype(np.float32)
    total = length_at(len(signal), from_hz, to_hz)
    whole, wanted = part(signal, from_hz, to_hz, range(total)), range(33 * to_hz, total - 5)
    np.testing.assert_array_equal(part(signal, from_hz, to_hz, wanted), whole[wanted.start : -5])
    expected = soxr.resample(signal, from_hz, to_hz)
    assert whole.shape == expected.shape
    # In the band that soxr passes, and away from the ends, beyond which the two differ.
    taper, band = np.hanning(total)[:, None] ** 2, slice(int(0.45 * total))
    errors, spectrum = (np.fft.rfft(x * taper, axis=0)[band] for x in (whole - expected, expected))
    assert 20 * np.log10(np.linalg.norm(errors) / np.linalg.norm(spectrum)) < -75
