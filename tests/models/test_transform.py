import pytest
from hypothesis import given
from hypothesis import strategies as st

from narw_tf.models.transform import UPCALL_TRANSFORM, transform_for


@given(
    rate_hz=st.sampled_from([125, 500, 2000, 12_000, 48_000]),
    top=st.floats(0.2, 0.44),
    ratio=st.floats(1.3, 30),
    clip_s=st.floats(0.5, 30),
)
def test_any_band_and_clip_give_about_30_frames_of_that_band(rate_hz, top, ratio, clip_s):
    low_hz, high_hz = rate_hz * top / ratio, rate_hz * top
    samples = max(round(clip_s * rate_hz), 256)
    transform = transform_for(rate_hz, (low_hz, high_hz), samples)
    window, hop, first, bands, pooled = transform
    assert 19 <= ((samples - window) // hop + 1) // pooled <= 36
    assert hop <= window / 2 and first >= 2 and 3 <= bands <= 81
    heard = transform.band_hz(rate_hz)
    assert heard[1] == pytest.approx(high_hz, abs=rate_hz / window)
    assert heard[0] <= max(low_hz, rate_hz / window) + rate_hz / window


@pytest.mark.parametrize("samples", [500, 2000, 30_000])
def test_upcalls_have_one_transform_so_that_their_weights_fit_clips_of_any_length(samples):
    for band_hz in (26, 438), UPCALL_TRANSFORM.band_hz(1000):
        assert transform_for(1000, band_hz, samples) == UPCALL_TRANSFORM
