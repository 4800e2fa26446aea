"""Data augmentation: shifts, changes of speed, echoes, mixing, masks and simulated upcalls."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from narw_tf.data.clips import Clips
from narw_tf.simulation import calls as simulation
from narw_tf.simulation import channel

Waveform = NDArray[np.floating]

AUGMENTATIONS = ("shift", "speed", "mix", "mask", "echo", "colour")

_SHIFT_SHARE = 0.1  # Of a clip's length, each way.
_LOG_SPEED = 0.2
_MIX_CHANCE, _MASK_CHANCE, _CONFUSER_CHANCE, _SILENCE_CHANCE = 0.85, 0.1, 0.1, 0.02
_ECHO_CHANCE, _COLOUR_CHANCE = 0.4, 0.5
_MOST_MIXED_GAIN = 0.8
_MASK_WIDTH_HZ = (5, 30)
_LEVEL_BAND_HZ = (80, 220)
_SWEEP_SNR_DB = (1, 14)
_SWEEP_JITTER_SAMPLES = 150
_CALL_BAND_SHARE = 0.38  # Of white noise's power, from 60 to 250 Hz.


@dataclass(frozen=True)
class Augmenter:
    """Augments batches of waveforms. Every class is treated alike, so as to give no cue to it.

    Attributes:
        clips: The training clips, whose background is mixed in and lies under simulated sweeps.
        augmentations: Some of `AUGMENTATIONS`.
        simulated_share: How much of the class of interest is replaced by simulated upcalls,
            which needs clips at their rate.
        strength: Scales the changes of speed and the chance of mixing.
    """

    clips: Clips
    augmentations: tuple[str, ...]
    simulated_share: float
    seed: int
    strength: float = 1.0

    def batch(self, step: int, waveforms: Waveform, labels: NDArray[np.integer]) -> Waveform:
        """Augment one batch. The result depends only on the arguments and the seed."""
        rng = np.random.default_rng([self.seed, step])
        background = np.flatnonzero(self.clips.labels == 0)
        partners = self.clips.waveforms[rng.choice(background, len(labels))]
        examples = zip(waveforms, labels, partners, strict=True)
        return np.array([self._example(rng, *example) for example in examples], np.float32)

    def _example(
        self, rng: np.random.Generator, waveform: Waveform, label: int, partner: Waveform
    ) -> Waveform:
        if label == 0 and rng.random() < _SILENCE_CHANCE:
            return np.zeros_like(waveform)  # Recorders drop out, and that is no call.
        originals, partner = (waveform, partner), self._warped(rng, partner)
        example: Waveform
        if kind := self._sweep_kind(rng, label):
            example = partner + _centred_sweep(rng, kind, len(partner))
        else:
            is_coloured = self._happens(rng, "colour", _COLOUR_CHANCE)
            if is_coloured and all(map(channel.has_background, originals)):
                waveform = channel.coloured_like(waveform - waveform.mean(), partner)
            if self._happens(rng, "echo", _ECHO_CHANCE):
                waveform = channel.echoed(rng, waveform, self.clips.rate_hz)
            example = self._warped(rng, waveform)
            if self._happens(rng, "mix", _MIX_CHANCE * self.strength):
                example = example + rng.uniform(0, _MOST_MIXED_GAIN) * partner
        if self._happens(rng, "mask", _MASK_CHANCE):
            example = _masked(rng, example, self.clips.rate_hz)
        return example

    def _happens(self, rng: np.random.Generator, augmentation: str, chance: float) -> bool:
        return augmentation in self.augmentations and rng.random() < chance

    def _sweep_kind(self, rng: np.random.Generator, label: int) -> simulation.SweepKind | None:
        if label == 1 and rng.random() < self.simulated_share:
            return simulation.FIELD_UPCALL
        # A further class may be just what a confuser imitates.
        has_confusers = self.simulated_share and len(self.clips.class_names) == 2
        if label == 0 and has_confusers and rng.random() < _CONFUSER_CHANCE:
            return simulation.CONFUSERS[rng.integers(len(simulation.CONFUSERS))]
        return None

    def _warped(self, rng: np.random.Generator, waveform: Waveform) -> Waveform:
        """Sped up or slowed and shifted, with its background at the level of unit white noise."""
        samples = stretched = len(waveform)
        if "speed" in self.augmentations:
            slowing = np.exp(rng.uniform(-1, 1) * _LOG_SPEED * self.strength)
            stretched = fft.next_fast_len(round(samples * slowing))
        waveform = waveform - waveform.mean()
        scale = float(
            np.sqrt(stretched / samples) / _background_level(waveform, self.clips.rate_hz)
        )
        resampled = fft.irfft(fft.rfft(waveform), stretched) * scale
        reach = round(_SHIFT_SHARE * samples) if "shift" in self.augmentations else 0
        start = samples + (stretched - samples) // 2 + rng.integers(-reach, reach + 1)
        return np.pad(resampled, samples, "reflect")[start : start + samples]


def _background_level(waveform: Waveform, rate_hz: int) -> float:
    """The RMS of white noise at the level of the calls' band. Peaks in the band count little."""
    window = np.hanning(len(waveform))
    low, high = (hz * len(waveform) // rate_hz for hz in _LEVEL_BAND_HZ)
    power = np.abs(fft.rfft(waveform * window)[low:high]) ** 2 / np.sum(window**2)
    return float(np.exp((np.log(power + 1e-20).mean() + np.euler_gamma) / 2))


def _centred_sweep(rng: np.random.Generator, kind: simulation.SweepKind, samples: int) -> Waveform:
    sweep = simulation.sweep(rng, kind, simulation.DISTANT)
    jitter = rng.integers(-_SWEEP_JITTER_SAMPLES, _SWEEP_JITTER_SAMPLES + 1)
    sounding = len(sweep) - simulation.ECHO_SAMPLES
    start = samples + (sounding - samples) // 2 + jitter
    gain = np.sqrt(_CALL_BAND_SHARE) * 10 ** (rng.uniform(*_SWEEP_SNR_DB) / 20)
    return np.asarray(np.pad(sweep, samples)[start : start + samples] * gain)


def _masked(rng: np.random.Generator, waveform: Waveform, rate_hz: int) -> Waveform:
    """One band is replaced by noise as loud as the band's surroundings."""
    spectrum = fft.rfft(waveform)
    width = round(rng.uniform(*_MASK_WIDTH_HZ) * len(waveform) / rate_hz)
    first = rng.integers(width, len(spectrum) - 2 * width)
    level = np.median(np.abs(spectrum[first - width : first + 2 * width]))
    spectrum[first : first + width] = level * np.exp(2j * np.pi * rng.random(width))
    return np.asarray(fft.irfft(spectrum, len(waveform)))
