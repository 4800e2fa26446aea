"""The short-time Fourier transform, in NumPy and as a matrix for networks."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]

POWER_FLOOR = 1e-20  # −200 dB: keeps the logarithm of digital silence finite.


def power_spectrogram(
    signal: Floats, window: Floats, hop_samples: int, *, fft_samples: int | None = None
) -> Floats:
    """Return the power `(..., frames, bins)` of unpadded frames of a signal `(..., samples)`.

    Args:
        window: The taper of a frame, such as `np.hanning(256)`.
        fft_samples: The length of the transform. Default: that of the window.
    """
    frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), axis=-1)
    return np.asarray(np.abs(np.fft.rfft(frames[..., ::hop_samples, :] * window, fft_samples)) ** 2)


def fourier_kernel(window: Floats, bins: ArrayLike) -> NDArray[np.float64]:
    """Return the matrix `(samples, 2 × bins)` from a frame to its cosine and then sine parts."""
    angles = 2 * np.pi * np.outer(np.arange(len(window)), np.asarray(bins)) / len(window)
    return np.asarray(window[:, None] * np.concatenate([np.cos(angles), np.sin(angles)], axis=1))


def periodic_hann(samples: int) -> NDArray[np.float64]:
    """Return the Hann window that lets no constant offset through beyond the first bin."""
    return np.sin(np.pi * np.arange(samples) / samples) ** 2
