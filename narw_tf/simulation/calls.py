"""Simulated upcalls, sounds that resemble them, and ocean noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.float64]
Range = tuple[float, float]

RATE_HZ = 1000  # Of all that is simulated here.
CLIP_S = 3
ECHO_SAMPLES = RATE_HZ // 4

_CALL_BAND_HZ = (60, 250)
_CLIP_SNR_DB, _CONFUSER_SHARE = (-4, 8), 0.3


@dataclass(frozen=True)
class SweepKind:
    """The ranges from which one kind of tonal sound is drawn."""

    start_hz: Range
    rise_hz: Range
    duration_s: Range
    curvature: Range = (1, 3)


@dataclass(frozen=True)
class Texture:
    """How far a sweep is from a pure tone. The echo and the fading are shares of its amplitude."""

    harmonic_chance: float
    most_echo: float
    deepest_fade: float


NEARBY, DISTANT = Texture(0.4, 0.7, 0.5), Texture(0.7, 1.5, 0.9)
UPCALL = SweepKind(start_hz=(60, 140), rise_hz=(50, 140), duration_s=(0.6, 1.5))
# Laid over real background. The ranges were chosen on validation clips, and run higher and shorter.
FIELD_UPCALL = SweepKind((75, 160), rise_hz=(60, 200), duration_s=(0.45, 1.2), curvature=(1, 2))
CONFUSERS = (
    SweepKind(start_hz=(160, 280), rise_hz=(-120, -40), duration_s=(0.6, 1.5)),  # Downsweep.
    SweepKind(start_hz=(70, 260), rise_hz=(-8, 8), duration_s=(0.6, 1.8)),  # Moan.
    SweepKind(start_hz=(290, 360), rise_hz=(40, 120), duration_s=(0.6, 1.5)),  # Too high.
    SweepKind(start_hz=(60, 200), rise_hz=(50, 160), duration_s=(0.1, 0.25)),  # Too short.
)


def clip(rng: np.random.Generator, *, has_upcall: bool) -> Signal:
    """`CLIP_S` of ocean noise with an upcall, or else at times with a sound that resembles one."""
    sound = ocean_noise(rng, CLIP_S * RATE_HZ)
    if has_upcall or rng.random() < _CONFUSER_SHARE:
        kind = UPCALL if has_upcall else CONFUSERS[rng.integers(len(CONFUSERS))]
        sound = with_sweep(rng, sound, kind, rng.uniform(*_CLIP_SNR_DB))
    # A random level, so that loudness says nothing about the class.
    return np.asarray(sound / sound.std() * 10 ** (rng.uniform(-50, -20) / 20))


def ocean_noise(rng: np.random.Generator, samples: int) -> Signal:
    """Coloured noise with swell, and at times a ship's tones or knocks on the hydrophone."""
    time_s = np.arange(samples) / RATE_HZ
    frequency_hz = np.fft.rfftfreq(samples, 1 / RATE_HZ)
    slope = np.maximum(frequency_hz, rng.uniform(20, 60)) ** -rng.uniform(0, 1)
    bumps_db = np.interp(frequency_hz, np.linspace(0, frequency_hz[-1], 9), rng.normal(0, 2, 9))
    spectrum = np.fft.rfft(rng.standard_normal(samples)) * slope * 10 ** (bumps_db / 20)
    noise = np.fft.irfft(spectrum, samples)
    noise /= noise.std()
    noise *= 1 + rng.uniform(0, 0.3) * _sine(rng, rng.uniform(0.1, 1) * time_s)
    if rng.random() < 0.3:
        shaft_hz = rng.uniform(25, 110)
        for harmonic in range(1, rng.integers(2, 6)):
            noise += rng.uniform(0.1, 0.6) * _sine(rng, harmonic * shaft_hz * time_s)
    if rng.random() < 0.2:
        for onset in rng.integers(0, samples, rng.integers(1, 5)):
            knock = rng.normal(0, rng.uniform(2, 6), 60) * np.exp(-np.arange(60) / 12)
            noise[onset : onset + 60] += knock[: samples - onset]
    return noise


def with_sweep(rng: np.random.Generator, noise: Signal, kind: SweepKind, snr_db: float) -> Signal:
    """Lay one sweep over `noise`, `snr_db` above the noise's level in the band of upcalls."""
    sound = sweep(rng, kind, NEARBY)[: len(noise)]
    onset = rng.integers(0, len(noise) - len(sound) + 1)
    mixed = noise.copy()
    mixed[onset : onset + len(sound)] += sound * _band_level(noise) * 10 ** (snr_db / 20)
    return mixed


def sweep(rng: np.random.Generator, kind: SweepKind, texture: Texture) -> Signal:
    """A tone of unit power, followed by about `ECHO_SAMPLES` of its reverberation."""
    tone = _tone(rng, kind, texture)
    return np.convolve(
        tone, echo_response(rng, ECHO_SAMPLES, RATE_HZ, (0.02, 0.1), texture.most_echo)
    )


def echo_response(
    rng: np.random.Generator, samples: int, rate_hz: int, decay_s: Range, most_echo: float
) -> Signal:
    """An impulse response of unit energy, with a tail up to `most_echo` times its first arrival."""
    lag_s = np.arange(samples) / rate_hz
    response = rng.standard_normal(samples) * np.exp(-lag_s / rng.uniform(*decay_s))
    response *= rng.uniform(0, most_echo) / np.linalg.norm(response)
    response[0] = 1
    return np.asarray(response / np.linalg.norm(response))


def _tone(rng: np.random.Generator, kind: SweepKind, texture: Texture) -> Signal:
    progress = np.linspace(0, 1, round(rng.uniform(*kind.duration_s) * RATE_HZ))
    rise_hz = rng.uniform(*kind.rise_hz) * progress ** rng.uniform(*kind.curvature)
    frequency_hz = rng.uniform(*kind.start_hz) + rise_hz
    cycles = np.cumsum(frequency_hz) / RATE_HZ
    tone = _sine(rng, cycles)
    if rng.random() < texture.harmonic_chance:
        below_nyquist = np.clip((RATE_HZ / 2 - 2 * frequency_hz) / 30, 0, 1)
        tone += rng.uniform(0.1, 0.5) * below_nyquist * _sine(rng, 2 * cycles)
    tone *= np.sqrt(np.abs(np.sin(np.pi * progress)))
    tone *= np.interp(progress, np.linspace(0, 1, 5), rng.uniform(1 - texture.deepest_fade, 1, 5))
    return np.asarray(tone / tone.std())


def _sine(rng: np.random.Generator, cycles: NDArray[np.floating]) -> Signal:
    return np.asarray(np.sin(2 * np.pi * (cycles + rng.random())))


def _band_level(signal: Signal) -> float:
    frequency_hz = np.fft.rfftfreq(len(signal), 1 / RATE_HZ)
    in_band = (frequency_hz >= _CALL_BAND_HZ[0]) & (frequency_hz <= _CALL_BAND_HZ[1])
    return float(np.fft.irfft(np.fft.rfft(signal) * in_band, len(signal)).std())
