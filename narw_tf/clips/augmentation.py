"""Data augmentation: shifts, changes of speed, echoes, mixing, masks and simulated sounds."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from narw_tf.audio.spectrogram import POWER_FLOOR, power_spectrogram
from narw_tf.clips.class_gap import class_gap
from narw_tf.clips.clip_set import Clips
from narw_tf.simulation import calls as simulation
from narw_tf.simulation import channel, interference, nearness

Waveform = NDArray[np.floating]

AUGMENTATIONS = ("shift", "speed", "mix", "mask", "echo", "colour", "level", "ocean")

_SHIFT_SHARE = 0.1  # Of a clip's length, each way.
_LOG_SPEED = 0.2
_MIX_CHANCE, _MASK_CHANCE, _CONFUSER_CHANCE, _SILENCE_CHANCE = 0.85, 0.1, 0.1, 0.02
_ECHO_CHANCE, _COLOUR_CHANCE = 0.4, 0.5
_MOST_MIXED_GAIN = 0.8
_OVERLAP_CHANCE, _BURYING_POWER_RATIO = 0.3, 300
# The sizes in hertz, and `_LOG_SPEED`, are for this band. They are scaled to any other.
_UPCALL_BAND_HZ, _LEVEL_BAND_HZ = (26.0, 438.0), (80, 220)
_MASK_WIDTH_HZ = (5, 30)
_FAINTEST_PEAK_DB = 18  # Over its band's median. Noise alone peaks at about 12 dB.
_NEAR_CHANCE, _NEAR_SNR_DB, _NEAR_SIMULATED_SHARE = 0.12, (20, 66), 0.5
_MOST_TRIED = 64  # Clips of a class, to see whether it can be brought close.
_MACHINERY_CHANCE, _MACHINERY_SNR_DB = 0.15, (-8, 14)
# For background, and for calls. Calls get look-alikes too, or those would come to mean "no call",
# but none so loud as to bury them.
_LOOK_ALIKE_CHANCES, _LOOK_ALIKE_SNR_DB = (0.4, 0.2), ((-2, 26), (-2, 12))
_BANK_SAMPLES = 2**24  # For each of the two kinds.
_MOST_MACHINES, _MOST_LOOK_ALIKES = 1024, 8192
_SWEEP_SNR_DB = (1, 14)
_SWEEP_JITTER_SAMPLES = 150
# An early call's tail raises the clip's median, whereas a scan takes that from the sea before it.
_LATEST_NEAR_SHARE = 0.25
_CALL_BAND_SHARE = 0.38  # Of white noise's power, from 60 to 250 Hz.


@dataclass(frozen=True)
class Augmenter:
    """Augments batches of waveforms. Classes get the same changes, so that none is a cue.

    Attributes:
        clips: The training clips, whose background is mixed in and lies under simulated sweeps.
        augmentations: Some of `AUGMENTATIONS`.
        simulated_share: How much of the class of interest is replaced by simulated upcalls,
            which needs clips at their rate.
        strength: Scales the changes of speed and the chance of mixing.
        band_hz: What the model hears.
        upcalls: Whether the calls are upcalls. Only then does `ocean` add sounds that come and go,
            as any other call could be among those; and only otherwise does `level` fade them.
    """

    clips: Clips
    augmentations: tuple[str, ...]
    simulated_share: float
    seed: int
    strength: float = 1.0
    band_hz: tuple[float, float] = _UPCALL_BAND_HZ
    upcalls: bool = True
    _bank: dict[tuple[bool, int], Waveform] = field(default_factory=dict, init=False, repr=False)
    _colours: dict[int, Waveform | None] = field(default_factory=dict, init=False, repr=False)

    @property
    def notes(self) -> list[str]:
        """What the user should know."""
        if "speed" not in self.augmentations or self._class_gap == math.inf:
            return []
        return [
            "The classes differ in pitch or pulse rate, so augmentation changes the speed by at "
            f"most {math.expm1(self._class_gap / 2):.1%}."
        ]

    def batch(
        self,
        step: int,
        waveforms: Waveform,
        labels: NDArray[np.integer],
        targets: NDArray[np.number] | None = None,
    ) -> Waveform:
        """Augment one batch. The result depends only on the arguments and the seed."""
        rng = np.random.default_rng([self.seed, step])
        background = np.flatnonzero(self.clips.labels == 0)
        chosen = rng.choice(background, len(labels))
        if targets is not None and self.clips.targets is not None:
            # Background in which nobody looked for a class would bring it into clips without it.
            is_free = self.clips.targets[background] == 0
            for row, is_absent in enumerate(targets == 0):
                fitting = background[is_free[:, is_absent].all(axis=1)]
                if len(fitting):
                    chosen[row] = rng.choice(fitting)
        partners = self.clips.waveforms[chosen]
        pairs = np.stack([waveforms, partners], axis=1)
        # Colour, echo and speed all work on the spectrum, so one transform of the batch serves.
        spectra = fft.rfft(pairs - pairs.mean(axis=2, keepdims=True))
        examples = zip(pairs, spectra, labels.tolist(), strict=True)
        return np.array([self._example(rng, *example) for example in examples], np.float32)

    def multi_label_batch(
        self,
        step: int,
        waveforms: Waveform,
        labels: NDArray[np.integer],
        targets: NDArray[np.number],
    ) -> tuple[Waveform, NDArray[np.number]]:
        """`batch`, and then `overlap`."""
        return self.overlap(step, self.batch(step, waveforms, labels, targets), targets)

    def overlap(
        self, step: int, waveforms: Waveform, targets: NDArray[np.number]
    ) -> tuple[Waveform, NDArray[np.number]]:
        """Add to some clips of an augmented batch another of its clips, and unite their targets.

        Args:
            targets: `(clips, classes)`: 1 for present, 0 for absent, and negative for unknown.
        """
        if "mix" not in self.augmentations:
            return waveforms, targets
        rng = np.random.default_rng([self.seed, step, 1])
        partners = rng.permutation(len(waveforms))
        power = waveforms.var(axis=1)
        weaker, stronger = np.sort([power, power[partners]], axis=0)
        are_both_heard = stronger <= _BURYING_POWER_RATIO * weaker
        is_mixed = ((rng.random(len(waveforms)) < _OVERLAP_CHANCE) & are_both_heard)[:, None]
        pairs = np.stack([targets, targets[partners]])
        union = np.where(pairs.max(axis=0) > 0, pairs.max(axis=0), pairs.min(axis=0))
        return waveforms + is_mixed * waveforms[partners], np.where(is_mixed, union, targets)

    def _example(
        self, rng: np.random.Generator, pair: Waveform, spectra: channel.Spectrum, label: int
    ) -> Waveform:
        """From a clip and its partner of the background, and the spectra of both."""
        if label == 0 and rng.random() < _SILENCE_CHANCE:
            return np.zeros(pair.shape[1], pair.dtype)  # Recorders drop out, and that is no call.
        samples, spectrum = pair.shape[1], spectra[0]
        partner = partial(self._warped, spectra[1], *self._warp(rng))  # Often it is not needed.
        example: Waveform
        is_near = self._happens(rng, "level", self._near_chance)
        kind = self._sweep_kind(rng, label, is_near=is_near)
        if kind:
            latest = max(_SWEEP_JITTER_SAMPLES, int(is_near * _LATEST_NEAR_SHARE * samples))
            sweep = _centred_sweep(rng, kind, samples, latest)
            example = partner() + (self._near(rng, sweep) if is_near else sweep)
        else:
            if self._happens(rng, "colour", _COLOUR_CHANCE):
                colour, wanted = map(self._colour, pair)
                if colour is not None and wanted is not None:
                    spectrum = spectrum * channel.colour_gains(colour, wanted, len(spectrum))
            if self._happens(rng, "echo", _ECHO_CHANCE):
                spectrum = spectrum * channel.echo_gains(rng, samples, self.clips.rate_hz)
            example = self._warped(spectrum, *self._warp(rng))
            if is_near:
                example = self._with_near_foreground(rng, example, is_call=label > 0)
            elif "level" in self.augmentations and not self.upcalls:
                gain = 10 ** (-rng.random() * self._headroom_db(example) / 20)
                example = gain * example + math.sqrt(1 - gain**2) * partner()
            if self._happens(rng, "mix", _MIX_CHANCE * self.strength):
                example = example + rng.uniform(0, _MOST_MIXED_GAIN) * partner()
        if self._happens(rng, "ocean", _MACHINERY_CHANCE):
            example = example + self._interference(rng, _MACHINERY_SNR_DB, is_look_alike=False)
        is_call = int(label > 0)
        # A further class may be just what a look-alike imitates.
        has_look_alikes = self._hears_upcalls and self.upcalls and len(self.clips.class_names) == 2
        if has_look_alikes and self._happens(rng, "ocean", _LOOK_ALIKE_CHANCES[is_call]):
            snr_db = _LOOK_ALIKE_SNR_DB[is_call]
            look_alike = self._interference(rng, snr_db, is_look_alike=True)
            if not is_call and self._happens(rng, "level", self._near_chance):
                look_alike = self._near(rng, look_alike)
            example = example + look_alike
        if self._happens(rng, "mask", _MASK_CHANCE):
            example = self._masked(rng, example)
        return example

    @cached_property
    def _hears_upcalls(self) -> bool:
        is_usual_band = math.dist(self.band_hz, _UPCALL_BAND_HZ) < 1
        return is_usual_band and self.clips.rate_hz == simulation.RATE_HZ

    @cached_property
    def _width_hz(self) -> float:
        return self.band_hz[1] - self.band_hz[0]

    def _interference(
        self, rng: np.random.Generator, snr_db: tuple[float, float], *, is_look_alike: bool
    ) -> Waveform:
        """A sound from the bank. Each is made when it is first drawn, from a seed of its own."""
        samples, rate_hz = self.clips.clip_samples, self.clips.rate_hz
        sounds = _MOST_LOOK_ALIKES if is_look_alike else _MOST_MACHINES
        index = int(rng.integers(min(_BANK_SAMPLES // samples, sounds)))
        key = is_look_alike, index
        if key not in self._bank:
            own = np.random.default_rng([self.seed, index, 2 + is_look_alike])
            self._bank[key] = np.asarray(
                interference.upcall_look_alike(own, samples)
                if is_look_alike
                else interference.machinery(own, samples, rate_hz, self.band_hz),
                np.float32,
            )
        return self._bank[key] * self._gain(rng.uniform(*snr_db))

    def _gain(self, snr_db: float) -> float:
        """For a sound of unit power, against the noise in half the band, which an upcall spans."""
        return math.sqrt(self._width_hz / self.clips.rate_hz * 10 ** (snr_db / 10))

    def _near(self, rng: np.random.Generator, sound: Waveform) -> Waveform:
        heard = nearness.with_tail(rng, sound, self.clips.rate_hz)
        return heard * self._gain(rng.uniform(*_NEAR_SNR_DB))

    def _with_near_foreground(
        self, rng: np.random.Generator, waveform: Waveform, *, is_call: bool
    ) -> Waveform:
        """A clip whose sounds come from close by. Beside upcalls, the background's do too."""
        if not (is_call or self.upcalls):
            return waveform  # A loud patch of noise may be just what a plain pulse or tone is.
        sound, peak_db = self._foreground(waveform)
        if is_call and peak_db < nearness.CLEAR_PEAK_DB:
            return waveform  # Only a scrap of this call could be told from the noise.
        return waveform + self._near(rng, sound)

    def _foreground(self, waveform: Waveform) -> tuple[Waveform, float]:
        low, high = (hz / self.clips.rate_hz for hz in self.band_hz)
        return nearness.foreground(
            waveform, self._window_samples, (low, high), with_tones=not self.upcalls
        )

    @cached_property
    def _near_chance(self) -> float:
        """0 if a class is mostly too faint to bring close, as loud would then mean another."""
        if "level" not in self.augmentations:
            return 0
        for label in range(1 + bool(self.simulated_share), len(self.clips.class_names)):
            calls = self.clips.waveforms[np.flatnonzero(self.clips.labels == label)[:_MOST_TRIED]]
            peaks_db = [self._foreground(call)[1] for call in calls]
            if peaks_db and np.median(peaks_db) < nearness.CLEAR_PEAK_DB:
                return 0
        return _NEAR_CHANCE

    @cached_property
    def _window_samples(self) -> int:
        """Of a spectrogram that has about the model's 80 bands."""
        resolving = 80 * self.clips.rate_hz / self._width_hz
        return max(round(min(self.clips.clip_samples / 8, resolving)), 8)

    def _headroom_db(self, waveform: Waveform) -> float:
        """How much fainter a clip's loudest passing sound could be, and still stand out."""
        rate_hz, window = self.clips.rate_hz, self._window_samples
        power = power_spectrogram(waveform, np.hanning(window), window // 2)
        low, high = (round(hz * window / rate_hz) for hz in self.band_hz)
        power = power[:, low : high + 1] + POWER_FLOOR
        # Nothing is louder than 60 dB over the sea, unless the clip was padded with silence.
        peak_db = min(10 * math.log10((power / np.median(power, axis=0)).max()), 60)
        return max(peak_db - _FAINTEST_PEAK_DB, 0)

    def _happens(self, rng: np.random.Generator, augmentation: str, chance: float) -> bool:
        return augmentation in self.augmentations and rng.random() < chance

    def _sweep_kind(
        self, rng: np.random.Generator, label: int, *, is_near: bool
    ) -> simulation.SweepKind | None:
        share = self.simulated_share
        if is_near and share:  # A call lifted out of its noise is never as clean as a near one.
            share = max(share, _NEAR_SIMULATED_SHARE)
        if label == 1 and rng.random() < share:
            return simulation.FIELD_UPCALL
        # A further class may be just what a confuser imitates.
        has_confusers = self.simulated_share and len(self.clips.class_names) == 2
        if label == 0 and has_confusers and rng.random() < _CONFUSER_CHANCE:
            return simulation.CONFUSERS[rng.integers(len(simulation.CONFUSERS))]
        return None

    def _colour(self, waveform: Waveform) -> Waveform | None:
        key = hash(waveform.tobytes())
        if key not in self._colours:
            self._colours[key] = channel.background_colour(waveform)
        return self._colours[key]

    def _warp(self, rng: np.random.Generator) -> tuple[int, int]:
        """A clip's length once it is sped up or slowed, and its shift, in samples."""
        samples = stretched = self.clips.clip_samples
        if "speed" in self.augmentations:
            reach = min(self._log_speed * self.strength, self._class_gap / 2)
            wanted = round(samples * math.exp(rng.uniform(-1, 1) * reach))
            stretched = fft.next_fast_len(wanted)
            if math.log(stretched / samples) > self._class_gap / 2:
                stretched = wanted
        shift = round(_SHIFT_SHARE * samples) if "shift" in self.augmentations else 0
        return stretched, int(rng.integers(-shift, shift + 1))

    def _warped(self, spectrum: channel.Spectrum, stretched: int, shift: int) -> Waveform:
        """The clip of a spectrum, with its background at the level of unit white noise."""
        samples = self.clips.clip_samples
        resampled = np.fft.irfft(spectrum, stretched)
        mirrored = np.concatenate([resampled[:0:-1], resampled, resampled[-2::-1]])
        start = stretched - 1 + (stretched - samples) // 2 + shift
        scale = math.sqrt(stretched / samples) / self._background_level(spectrum)
        return mirrored[start : start + samples] * scale

    @cached_property
    def _log_speed(self) -> float:
        """Less in a band of few octaves, which a call would otherwise leave."""
        if self._hears_upcalls:
            return _LOG_SPEED
        low_hz, high_hz = self.band_hz
        return min(_LOG_SPEED, math.log(high_hz / max(low_hz, 1)) / 10)

    @cached_property
    def _class_gap(self) -> float:
        return class_gap(self.clips, self.band_hz, 2 * self._log_speed * self.strength)

    def _background_level(self, spectrum: channel.Spectrum) -> float:
        """The RMS of white noise at the level of the calls' band. Peaks in it count little."""
        samples = self.clips.clip_samples
        band_hz = _LEVEL_BAND_HZ if self._hears_upcalls and self.upcalls else self.band_hz
        low, high = (int(hz * samples // self.clips.rate_hz) for hz in band_hz)
        bins = spectrum[max(low - 1, 0) : max(high + 1, low + 3)]
        tapered = 2 * bins[1:-1] - bins[:-2] - bins[2:]  # As under a Hann window, times 4.
        log_power = np.log(np.abs(tapered).astype(float) ** 2 / (6 * samples) + POWER_FLOOR)
        return math.exp((log_power.sum() / len(log_power) + np.euler_gamma) / 2)

    def _masked(self, rng: np.random.Generator, waveform: Waveform) -> Waveform:
        """One band is replaced by noise as loud as the band's surroundings."""
        spectrum, bins_per_hz = fft.rfft(waveform), len(waveform) / self.clips.rate_hz
        width_hz = rng.uniform(*_MASK_WIDTH_HZ)
        low, high = 0, len(spectrum)
        if not self._hears_upcalls:
            width_hz *= self._width_hz / np.ptp(_UPCALL_BAND_HZ)
            low, high = (int(hz * bins_per_hz) for hz in self.band_hz)
        width = round(width_hz * bins_per_hz)
        if not width:
            return waveform
        first = rng.integers(low + width, high - 2 * width)
        level = np.median(np.abs(spectrum[first - width : first + 2 * width]))
        spectrum[first : first + width] = level * np.exp(2j * np.pi * rng.random(width))
        return np.asarray(fft.irfft(spectrum, len(waveform)))


def _centred_sweep(
    rng: np.random.Generator, kind: simulation.SweepKind, samples: int, latest_samples: int
) -> Waveform:
    sweep = simulation.sweep(rng, kind, simulation.DISTANT)
    jitter = rng.integers(-latest_samples, _SWEEP_JITTER_SAMPLES + 1)
    sounding = len(sweep) - simulation.ECHO_SAMPLES
    padding = samples + latest_samples
    start = padding + (sounding - samples) // 2 + jitter
    gain = np.sqrt(_CALL_BAND_SHARE) * 10 ** (rng.uniform(*_SWEEP_SNR_DB) / 20)
    return np.asarray(np.pad(sweep, padding)[start : start + samples] * gain)
