"""Simulated sounds that a detector must learn to ignore: machines, knocks, airguns and song.

Each returns one clip. Its loudest tenth has unit power, unless the clip falls in a pause.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from narw_tf.simulation.calls import RATE_HZ, Range, Signal, echo_response

_MOST_HARMONICS = 24
_LEAD_SAMPLES = RATE_HZ  # Simulated before the clip, so that echoes reach into it.


def machinery(rng: np.random.Generator, samples: int, rate_hz: int, band_hz: Range) -> Signal:
    """A ship's tones in any band. They outlast the clip, so they cannot pass for a call."""
    low_hz, high_hz = band_hz
    wander = _log_uniform(rng, 0.0005, 0.05) * (high_hz - low_hz) / high_hz
    tone_hz = rng.uniform(low_hz, (low_hz + 2 * high_hz) / 3)
    contour = np.exp(wander * _smooth_noise(rng, samples, int(rng.integers(2, 7))))
    if rng.random() < 0.5:
        return _unit_power(_harmonics(rng, tone_hz * contour, rate_hz, 1))
    spacing_hz = min(_log_uniform(rng, 0.03, 0.3) * (high_hz - low_hz), tone_hz)
    lowest = max(int(low_hz / spacing_hz), 1)
    count = int(rng.integers(2, _MOST_HARMONICS))
    return _unit_power(_harmonics(rng, spacing_hz * contour, rate_hz, count, lowest))


def upcall_look_alike(rng: np.random.Generator, samples: int) -> Signal:
    """A sound in the band of upcalls, at `RATE_HZ`. Any of them could pass for some other call."""
    kinds = [_guided_airgun, _winch] * 5 + [_song] * 4 + [_engine] * 3 + [_knocks, _airgun]
    sound = kinds[rng.integers(len(kinds))](rng, samples + _LEAD_SAMPLES)
    if rng.random() < 0.6:
        echo = echo_response(rng, _LEAD_SAMPLES, RATE_HZ, (0.02, 0.3), 2)
        sound = fft.irfft(fft.rfft(sound) * fft.rfft(echo, len(sound)), len(sound))
    return _unit_power(sound)[_LEAD_SAMPLES:]


def _song(rng: np.random.Generator, samples: int) -> Signal:
    """Tonal units of any contour but an upcall's, which repeat or alternate."""
    units = [_song_unit(rng) for _ in range(rng.integers(1, 3))]
    pause = round(_log_uniform(rng, 0.05, 2) * RATE_HZ)
    return _repeated(rng, np.concatenate([np.pad(unit, (0, pause)) for unit in units]), samples)


def _song_unit(rng: np.random.Generator) -> Signal:
    while True:
        progress = np.linspace(0, 1, round(_log_uniform(rng, 0.12, 3) * RATE_HZ))
        glide = rng.normal(0.15, 0.55) * progress ** _log_uniform(rng, 0.4, 4)
        wobble = _log_uniform(rng, 0.01, 0.3) * _smooth_noise(
            rng, len(progress), int(rng.integers(3, 9))
        )
        contour_hz = _log_uniform(rng, 30, 420) * np.exp(glide + wobble)
        if not _is_like_an_upcall(contour_hz):
            break
    count = 1 if rng.random() < 0.25 else int(rng.integers(2, 14))
    unit = _harmonics(rng, contour_hz, RATE_HZ, count)
    if rng.random() < 0.3:  # Growls and grunts are pulsed, or rough.
        knots = 2 + round(len(unit) / RATE_HZ * _log_uniform(rng, 8, 80))
        unit *= rng.random() + _smooth_noise(rng, len(unit), knots)
    return np.asarray(unit * np.abs(np.sin(np.pi * progress)) ** rng.uniform(0.1, 1))


def _is_like_an_upcall(contour_hz: Signal) -> bool:
    lowest, highest = contour_hz.argmin(), contour_hz.argmax()
    return bool(
        (highest - lowest) / RATE_HZ > 0.35
        and len(contour_hz) / RATE_HZ < 1.7
        and 55 < contour_hz[lowest] < 190
        and 35 < np.ptp(contour_hz) < 240
    )


def _winch(rng: np.random.Generator, samples: int) -> Signal:
    """One sweep again and again: too long for an upcall, or with too short a pause."""
    is_long = rng.random() < 0.75
    sweep_s = _log_uniform(rng, 1.5, 6) if is_long else _log_uniform(rng, 0.2, 1.5)
    pause_s = rng.uniform(0, 2 if is_long else 0.35) * (rng.random() < 0.6)
    progress = np.linspace(0, 1, round(sweep_s * RATE_HZ))
    start_hz = _log_uniform(rng, 35, 220)
    contour_hz = start_hz + _log_uniform(rng, 40, 320) * progress ** _log_uniform(rng, 0.6, 2)
    if rng.random() < 0.2:  # It runs down again.
        contour_hz = np.concatenate([contour_hz, contour_hz[:: -rng.integers(1, 5)]])
    sweep = _harmonics(
        rng, contour_hz, RATE_HZ, 1 if rng.random() < 0.5 else int(rng.integers(2, 7))
    )
    sweep *= np.abs(np.sin(np.linspace(0, np.pi, len(sweep)))) ** max(rng.uniform(-0.4, 0.4), 0)
    return _repeated(rng, np.pad(sweep, (0, round(pause_s * RATE_HZ))), samples)


def _engine(rng: np.random.Generator, samples: int) -> Signal:
    """Harmonics that rise and fall with the throttle, and never stop."""
    time_s = np.arange(samples) / RATE_HZ
    if rng.random() < 0.5:
        throttle = np.sin(2 * np.pi * (time_s / _log_uniform(rng, 1, 10) + rng.random())) / 2
    else:
        change_s = _log_uniform(rng, 0.4, 4) * rng.choice([1, 1, -1])
        throttle = np.clip((time_s - rng.uniform(0.5, time_s[-1])) / change_s, -0.5, 0.5)
    contour_hz = _log_uniform(rng, 15, 180) * np.exp(rng.uniform(0.1, 1.1) * throttle)
    count = round(_log_uniform(rng, 1, _MOST_HARMONICS))
    return np.asarray(_harmonics(rng, contour_hz, RATE_HZ, count) * np.exp(rng.random() * throttle))


def _knocks(rng: np.random.Generator, samples: int) -> Signal:
    """Single blows on the mooring, or trains of pulses as from fish and minke whales."""
    knock = _burst(rng, _log_uniform(rng, 0.003, 0.08), _log_uniform(rng, 40, 400), (0.1, 2))
    steps = _log_uniform(rng, 0.04, 2) * np.exp(rng.normal(0, rng.uniform(0, 0.7), 200))
    onsets = (np.cumsum(steps) - rng.random() * steps[0]) * RATE_HZ
    onsets = onsets[onsets < samples].astype(int)
    blows = np.bincount(onsets, rng.uniform(0.4, 1, len(onsets)), samples)
    return np.asarray(fft.irfft(fft.rfft(blows) * fft.rfft(knock, samples), samples))


def _airgun(rng: np.random.Generator, samples: int) -> Signal:
    """A low blast, whose frequencies arrive at different times by each of a few paths."""
    blast = _burst(rng, _log_uniform(rng, 0.01, 0.5), _log_uniform(rng, 25, 150), (0.5, 1.5))
    frequency_hz = fft.rfftfreq(samples, 1 / RATE_HZ)
    lateness = np.exp(-frequency_hz / _log_uniform(rng, 40, 400))
    onset_s, spread_s = rng.uniform(0.7, samples / RATE_HZ - 0.5), rng.uniform(-1, 1.5)
    paths = np.arange(rng.integers(1, 4))[:, None]
    delay_s = onset_s + spread_s * (lateness - 0.5) + paths * rng.uniform(0.05, 0.4) * lateness
    response = np.exp(-2j * np.pi * np.cumsum(delay_s, axis=1) * frequency_hz[1]).sum(axis=0)
    return np.asarray(fft.irfft(fft.rfft(blast, samples) * response, samples))


def _guided_airgun(rng: np.random.Generator, samples: int) -> Signal:
    """A far blast, drawn out into sweeps that reach below any upcall, amid its reverberation."""
    time_s = np.arange(samples) / RATE_HZ - rng.uniform(0.6, samples / RATE_HZ - 0.6)
    is_rising, modes = rng.random() < 0.75, np.zeros(samples)
    for _ in range(1 + (rng.random() < 0.3)):
        progress = np.clip(time_s / _log_uniform(rng, 0.3, 2.5), 0, 1)
        height = (progress if is_rising else 1 - progress) ** _log_uniform(rng, 0.6, 1.7)
        contour_hz = rng.uniform(10, 65) + height * _log_uniform(rng, 50, 280)
        swell = np.abs(np.sin(np.pi * progress)) ** rng.uniform(0.3, 1.2)
        modes += swell * _harmonics(rng, contour_hz, RATE_HZ, 1)
    noise = np.resize(_burst(rng, np.inf, _log_uniform(rng, 25, 120), (0.7, 2)), samples)
    reverberation = noise * (time_s > 0) * np.exp(-np.abs(time_s) / _log_uniform(rng, 0.2, 2))
    return _unit_power(modes) + _log_uniform(rng, 0.25, 2.5) * _unit_power(reverberation)


def _burst(rng: np.random.Generator, decay_s: float, centre_hz: float, octaves: Range) -> Signal:
    """A second of noise that dies away, in a band of a width between the two `octaves`."""
    noise = rng.standard_normal(RATE_HZ) * np.exp(-np.arange(RATE_HZ) / RATE_HZ / decay_s)
    away = np.log2(np.maximum(np.arange(RATE_HZ // 2 + 1), 1) / centre_hz) / rng.uniform(*octaves)
    # The filter rings before the onset too.
    return np.asarray(np.roll(fft.irfft(fft.rfft(noise) * np.exp(-(away**2) / 2)), RATE_HZ // 10))


def _harmonics(
    rng: np.random.Generator, contour_hz: Signal, rate_hz: int, count: int, lowest: int = 1
) -> Signal:
    """Multiples of a frequency, at uneven levels. Each fades out before it would alias."""
    numbers = np.arange(lowest, lowest + count)[:, None]
    levels = (numbers - lowest + 1) ** -rng.uniform(0, 1.5) * rng.lognormal(0, 0.5, (count, 1))
    audible = np.clip((0.5 - numbers * contour_hz / rate_hz) * 40, 0, 1)
    cycles = (numbers * np.cumsum(contour_hz / rate_hz) + rng.random((count, 1))) % 1
    return np.asarray((levels * audible * np.sin(2 * np.pi * cycles, dtype=np.float32)).sum(axis=0))


def _repeated(rng: np.random.Generator, cycle: Signal, samples: int) -> Signal:
    return np.take(cycle, rng.integers(len(cycle)) + np.arange(samples), mode="wrap")


def _smooth_noise(rng: np.random.Generator, samples: int, knots: int) -> Signal:
    """A curve that eases from one standard normal value to the next."""
    whole, part = np.divmod(np.linspace(0, knots - 1, samples), 1)
    places = whole + part**2 * (3 - 2 * part)
    return np.asarray(np.interp(places, np.arange(knots), rng.standard_normal(knots)))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _unit_power(sound: NDArray[np.floating]) -> Signal:
    tenths = (sound[: len(sound) // 10 * 10].reshape(10, -1) ** 2).mean(axis=1)
    return np.asarray(sound / np.sqrt(tenths.max() + 1e-12))
