"""Simulated sounds of every kind, drawn straight into spectrograms.

A class is a random recipe of one to three parts. Each part is a tone, a stack of harmonics or a
band of noise that follows a contour, perhaps in pulses or repeated notes. An instance strays from
its recipe as one call does from the next, and is then heard from some distance among other sounds.

Times are in frames or in shares of the sound's length, and frequencies are relative to its highest.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Recipes = dict[str, Floats]  # Each array begins with the axes (sounds, parts).

_PARTS, _KNOTS, _STEPS_PER_FRAME = 3, 7, 4
_LOUDEST_PIXELS = 32
_TONE, _HARMONICS, _NOISE = range(3)
_NEPERS_PER_DB = np.float32(np.log(10) / 10)


class Canvas(NamedTuple):
    """The spectrogram that sounds are drawn into.

    Attributes:
        frequencies: Of its evenly spaced bands, where the sound's highest is 1.
        lowest: The sound's lowest frequency.
        sound_frames: The usual length of a sound.
        blur_frames: The standard deviation of a click's power in time.
        blur_bands: That of a tone's power in frequency.
        noise: Steady noise as `(many frames, bands)`, in ratios to its background.
        real: Real audio in the same form.
    """

    frames: int
    frequencies: Floats
    lowest: float
    sound_frames: int
    blur_frames: float
    blur_bands: float
    noise: Floats
    real: Floats


def draw_classes(rng: np.random.Generator, canvas: Canvas, classes: int, instances: int) -> Floats:
    """Return `(classes, instances, frames, bands)` of power over the background.

    The second half of the classes are relatives of the first, which differ in a few respects.
    """
    recipes = _recipes(rng, classes)
    recipes = _with_relatives(rng, recipes)
    repeated = {name: np.repeat(values, instances, axis=0) for name, values in recipes.items()}
    sounds = _render(rng, canvas, _strayed(rng, repeated))
    usual_db = np.repeat(rng.uniform(0, 1, classes) ** 1.5 * 30 + 11, instances)
    peaks_db = np.maximum(usual_db + rng.normal(0, 6, len(sounds)), rng.uniform(8, 13, len(sounds)))
    sounds *= _power(peaks_db)[:, None, None]
    scenes = _among_others(rng, canvas, sounds)
    heard = _over_background(rng, canvas, _from_afar(rng, scenes))
    return heard.reshape(classes, instances, *heard.shape[1:])


def draw_backgrounds(rng: np.random.Generator, canvas: Canvas, count: int) -> Floats:
    """Return `(count, frames, bands)` pictures without a simulated sound."""
    silence = np.zeros((count, canvas.frames, len(canvas.frequencies)), np.float32)
    return _over_background(rng, canvas, silence)


def _recipes(rng: np.random.Generator, count: int) -> Recipes:
    shape = (count, _PARTS)

    def sometimes(share: float) -> NDArray[np.bool_]:
        return rng.random(shape) < share

    def log_uniform(low: float, high: float) -> NDArray[np.float64]:
        return np.exp(rng.uniform(np.log(low), np.log(high), shape))

    # The parts follow one another, or sound together.
    is_used = np.arange(_PARTS) < rng.choice([1, 2, 3], (count, 1), p=[0.5, 0.3, 0.2])
    shares = rng.uniform(0.3, 1, shape) * is_used
    shares /= shares.sum(axis=1, keepdims=True)
    in_turn = rng.random((count, 1)) < 0.55
    lengths = np.where(in_turn, shares * rng.uniform(0.6, 1.1, shape), rng.uniform(0.3, 1, shape))
    lengths[:, 0] = np.where(in_turn[:, 0] & is_used[:, 1], lengths[:, 0], 1)
    onsets = np.where(in_turn, shares.cumsum(axis=1) - shares, rng.random(shape) * (1 - lengths))

    along = np.linspace(-1, 1, _KNOTS)
    contours = (
        (rng.normal(0, 0.3, shape) * sometimes(0.75))[..., None] * along
        + (rng.normal(0, 0.25, shape) * sometimes(0.6))[..., None] * (along**2 - 0.4)
        + (0.15 * sometimes(0.25))[..., None] * rng.normal(size=(*shape, _KNOTS))
    ) * log_uniform(0.3, 1.2)[..., None]
    recipes = {
        "size": np.exp(rng.normal(0, 0.22, (count, 1))) * np.where(sometimes(0.12)[:, :1], 2, 1),
        "freedom": log_uniform(0.45, 1.8)[:, :1],
        "level_db": np.where(is_used, rng.normal(0, 4, shape), -np.inf),
        "onset": onsets,
        "length": np.maximum(lengths, 0.05),
        "kind": rng.choice(3, shape, p=[0.36, 0.42, 0.22]),
        "place": rng.uniform(0.1, 0.9, shape),
        "fundamental": log_uniform(0.05, 0.6),
        "contour": contours,
        "width": log_uniform(0.06, 0.6),
        "roughness": log_uniform(0.003, 0.5) * sometimes(0.6),
        "vibrato": rng.uniform(0.01, 0.12, shape) * sometimes(0.15),
        "vibrato_cycles": log_uniform(2, 12),
        "notes": np.where(sometimes(0.25), log_uniform(2, 12), 1),
        "duty": rng.uniform(0.15, 0.9, shape),
        "tempo": np.exp(rng.normal(0, 0.2, shape)),
        "is_trill": sometimes(0.5),
        "attack": log_uniform(0.02, 0.5),
        "release": log_uniform(0.03, 0.6),
        "envelope_db": rng.normal(0, 3, (*shape, _KNOTS)) + rng.normal(0, 4, (*shape, 1)) * along,
        "spectrum_db": rng.normal(0, 6, (*shape, _KNOTS)) + rng.normal(-5, 8, (*shape, 1)) * along,
    }
    return {
        name: np.broadcast_to(v, (*shape, *v.shape[2:])).astype("f") for name, v in recipes.items()
    }


def _with_relatives(rng: np.random.Generator, recipes: Recipes) -> Recipes:
    """Relatives force the network to tell apart sounds that are alike, as a repertoire's are."""
    half = len(recipes["size"]) // 2
    traits = [
        ["level_db", "onset", "length"],
        ["place", "fundamental"],
        ["contour", "vibrato", "vibrato_cycles"],
        ["kind", "width", "roughness"],
        ["notes", "duty", "tempo", "is_trill"],
        ["size", "attack", "release", "envelope_db"],
        ["spectrum_db"],
    ]
    is_inherited = rng.random((len(traits), half)) < 0.55
    is_inherited[rng.integers(1, 3, half), np.arange(half)] = False
    for names, inherits in zip(traits, is_inherited, strict=True):
        for name in names:
            recipes[name][half : 2 * half][inherits] = recipes[name][:half][inherits]
    return recipes


def _strayed(rng: np.random.Generator, recipes: Recipes) -> Recipes:
    freedom, strayed = recipes["freedom"], dict(recipes)

    def noise(spread: float, *knots: int, is_shared: bool = False) -> Floats:
        values = rng.standard_normal((len(freedom), 1 if is_shared else _PARTS, *knots), np.float32)
        return spread * values * (freedom[..., None] if knots else freedom)

    for name, spread in [("length", 0.06), ("width", 0.15), ("attack", 0.3), ("release", 0.3)]:
        strayed[name] = recipes[name] * np.exp(noise(spread))
    for name, spread in [("roughness", 0.5), ("vibrato", 0.3), ("vibrato_cycles", 0.08)]:
        strayed[name] = recipes[name] * np.exp(noise(spread))
    for name, spread in [("level_db", 2.5), ("onset", 0.02), ("duty", 0.04)]:
        strayed[name] = recipes[name] + noise(spread)
    strayed["size"] = recipes["size"] * np.exp(noise(0.14, is_shared=True))
    strayed["notes"] = np.where(recipes["notes"] > 1, recipes["notes"] * np.exp(noise(0.1)), 1)
    pitch = noise(0.06, is_shared=True) + noise(0.015)
    contour = recipes["contour"] * np.exp(noise(0.18))[..., None]
    strayed["contour"] = contour + pitch[..., None] + noise(0.015, _KNOTS)
    strayed["envelope_db"] = recipes["envelope_db"] + noise(2.0, _KNOTS)
    strayed["spectrum_db"] = recipes["spectrum_db"] + noise(2.5, _KNOTS)
    strayed["delay_frames"] = np.repeat(rng.normal(0, 1.2, (len(freedom), 1)), _PARTS, axis=1)
    return strayed


def _render(rng: np.random.Generator, canvas: Canvas, recipes: Recipes) -> Floats:
    """Each sound's power, which is 1 on average where it is loudest."""
    is_used = np.isfinite(recipes["level_db"])
    parts = {name: values[is_used].astype(np.float32) for name, values in recipes.items()}
    loudness, pitch, smear = _tracks(rng, canvas, parts)
    hz, kind = canvas.frequencies, parts["kind"][:, None, None]
    blur = np.float32(canvas.blur_bands * (hz[1] - hz[0]))
    number = np.where(kind == _HARMONICS, np.maximum(np.rint(hz / pitch), 1), np.float32(1))
    own_width = parts["width"][:, None, None] * np.float32(1 - canvas.lowest) / 2 * (kind == _NOISE)
    variance = blur**2 + own_width**2 + number**2 * smear
    lines = np.exp(-np.minimum((hz - number * pitch) ** 2 / (2 * variance), 30))
    lines *= np.sqrt((blur**2 + own_width**2) / variance)

    # Stacks and rough sounds fade away outside the sound's band.
    outside = np.maximum(np.log(canvas.lowest / hz), 0) + np.maximum(np.log(hz), 0)
    edges_db = -rng.uniform(20, 120, (len(lines), 1)) * outside
    across = np.broadcast_to(np.linspace(0, 1, len(hz)), edges_db.shape)
    spectrum_db = _interpolate(parts["spectrum_db"], across) * np.where(kind[:, 0] == _TONE, 0.4, 1)
    spectrum = _power(spectrum_db + edges_db * (kind[:, 0] == _HARMONICS))[:, None]
    hiss = (parts["roughness"][:, None] * _power(edges_db))[:, None] * (kind != _TONE)
    speckle = _pieces(rng, canvas.noise, len(lines), canvas.frames) / canvas.noise[:500].mean()
    grain = np.where(kind == _NOISE, 1, parts["roughness"][:, None, None] ** 0.5)
    power = (lines * (1 + grain * (speckle - 1)) + 0.3 * hiss * speckle) * spectrum * loudness
    power *= (_power(parts["level_db"]) / (power.max(axis=(1, 2)) + 1e-20))[:, None, None]
    firsts = np.cumsum(is_used.sum(axis=1)) - is_used.sum(axis=1)
    sounds = np.stack([of_sound.sum(axis=0) for of_sound in np.split(power, firsts[1:])])
    loudest = np.sort(sounds.reshape(len(sounds), -1))[:, -_LOUDEST_PIXELS:].mean(axis=1)
    return np.asarray(sounds / (loudest[:, None, None] + 1e-20))


def _tracks(rng: np.random.Generator, canvas: Canvas, parts: Recipes) -> tuple[Floats, ...]:
    """Each part's power, and the mean and variance of its pitch, as `(parts, frames, 1)`."""
    part = {name: values[:, None] for name, values in parts.items() if values.ndim == 1}
    frames = np.arange(canvas.frames) - (canvas.frames - 1) / 2
    steps = np.linspace(frames[0] - 0.5, frames[-1] + 0.5, canvas.frames * _STEPS_PER_FRAME)
    in_sound = (steps - part["delay_frames"]) / (part["size"] * canvas.sound_frames) + 0.5
    in_part = ((in_sound - part["onset"]) / part["length"]).clip(0, 1)
    envelope = np.minimum(in_part / part["attack"], 1) * np.minimum(
        (1 - in_part) / part["release"], 1
    )
    envelope = envelope**2 * _power(_interpolate(parts["envelope_db"], in_part))

    is_pulsed = part["notes"] > 1
    phase = rng.random(part["notes"].shape) * (part["notes"] > 4)
    in_note = (in_part ** part["tempo"] * part["notes"] + phase) % 1 / part["duty"].clip(0.1, 1)
    envelope *= np.where(is_pulsed, np.sqrt(np.abs(np.sin(np.pi * in_note))) * (in_note < 1), 1)
    along = np.where(is_pulsed & (part["is_trill"] > 0), in_note.clip(0, 1), in_part)
    wobble = np.sin(2 * np.pi * part["vibrato_cycles"] * in_part + 6 * rng.random(phase.shape))
    bend = _interpolate(parts["contour"], along) + part["vibrato"] * wobble
    # A narrow band leaves a contour less room.
    room = min(np.log(1 / canvas.lowest) / 1.1, 1.2)
    centre = (canvas.lowest ** (1 - part["place"]) + canvas.lowest) / 2
    centre += part["place"] * (1 - canvas.lowest) / 2
    fundamental = np.maximum(part["fundamental"], canvas.lowest * (0.5 + part["place"]) * 0.7)
    pitch = np.where(part["kind"] == _HARMONICS, fundamental, centre) * np.exp(room * bend)

    blur = np.exp(-0.5 * (np.subtract.outer(steps, frames) / canvas.blur_frames) ** 2)
    loudness = envelope @ blur + 1e-20
    mean = (envelope * pitch) @ blur / loudness
    variance = np.maximum((envelope * pitch**2) @ blur / loudness - mean**2, 0)
    tracks = np.where(loudness > 1e-9, loudness, 0), np.maximum(mean, 0.01), variance / 2
    return tuple(track[..., None].astype(np.float32) for track in tracks)


def _among_others(rng: np.random.Generator, canvas: Canvas, sounds: Floats) -> Floats:
    """Add neighbours in time, which may be repeats, and fainter sounds that overlap."""
    scenes, peaks = sounds.copy(), sounds.max(axis=(1, 2)) + 1e-9
    for own, scene in enumerate(scenes):
        is_song = rng.random() < 0.35
        for side in (-1, 1, 0):
            if rng.random() > (0.75 if is_song and side else 0.12):
                continue
            other = own if side and rng.random() < 0.3 else rng.integers(len(sounds))
            lengths = side * rng.uniform(1.05, 1.7) if side else rng.uniform(-1, 1)
            delay = round(lengths * canvas.sound_frames)
            gain = _power(rng.normal(-2, 6) if side else rng.uniform(-20, -3)) * peaks[own]
            source = sounds[other, max(-delay, 0) : canvas.frames - max(delay, 0)]
            scene[max(delay, 0) :][: len(source)] += source * (gain / peaks[other])
    return scenes


def _from_afar(rng: np.random.Generator, scenes: Floats) -> Floats:
    """Add reverberation and an echo, and colour the sound as a path through air or water does."""
    count, frames, bands = scenes.shape
    lags = np.subtract.outer(np.arange(frames), np.arange(frames))

    def draw(low: float, high: float, share: float = 1) -> NDArray[np.float64]:
        return rng.uniform(low, high, (count, 1, 1)) * (rng.random((count, 1, 1)) < share)

    tail = draw(0, 0.7, 0.5) ** 2 * np.exp(-np.abs(lags) / np.exp(draw(-0.5, 1.6))) * (lags > 0)
    echo = draw(0, 0.6, 0.15) * (lags == draw(2, 9).round())
    responses = ((lags == 0) + tail + echo).astype(np.float32)
    across = np.broadcast_to(np.linspace(0, 1, bands), (count, bands))
    ripple_db = _interpolate(rng.normal(size=(count, 24)), across) * draw(0, 3.5, 0.6)[:, 0]
    tilt_db = rng.normal(0, 6, (count, 1)) * (across - 0.4)
    return np.asarray(responses @ scenes * _power(ripple_db + tilt_db)[:, None])


def _over_background(rng: np.random.Generator, canvas: Canvas, scenes: Floats) -> Floats:
    count, frames, bands = scenes.shape
    noise = _pieces(rng, canvas.noise, count, frames)
    is_real = np.less(rng.random(count), 0.4)
    real = _pieces(rng, canvas.real, is_real.sum(), frames)
    # A real sound far louder than the simulated one would leave nothing to learn.
    loudest = np.maximum(scenes[is_real].max(axis=(1, 2), keepdims=True) / 2, 15)
    loudest[~scenes[is_real].any(axis=(1, 2))] = 1e6
    noise[is_real] = real / (1 + real / loudest)

    times, across = np.arange(frames)[:, None], np.linspace(0, 1, bands)
    for knocked in np.flatnonzero(rng.random(count) < 0.2):
        for _ in range(rng.integers(1, 4)):
            click = np.exp(-0.5 * ((times - rng.uniform(0, frames)) / canvas.blur_frames) ** 2)
            colour_db = rng.uniform(0, 14) - rng.uniform(0, 40) * np.abs(across - rng.random() ** 2)
            noise[knocked] *= 1 + (click * _power(colour_db)).astype(np.float32)
    swell_db = rng.normal(0, 1.2, (count, 1)) + rng.normal(0, 1, (count, 1)) * np.linspace(
        -1, 1, frames
    )
    noise *= _power(swell_db)[..., None]
    heard = scenes + noise

    # The background is only an estimate, and from a lone clip it takes in some of the sound.
    is_alone = rng.random(count) < 0.25
    heard[is_alone] /= np.sort(heard[is_alone], axis=1)[:, frames * 35 // 100, None] + 1e-9
    for cut in np.flatnonzero(rng.random(count) < 0.1):  # The recording ends within the picture.
        heard[cut, : rng.integers(frames // 3)] = 1
        heard[cut, frames - rng.integers(frames // 3) :] = 1
    return np.asarray(heard)


def _pieces(rng: np.random.Generator, strip: Floats, count: int, frames: int) -> Floats:
    starts = rng.integers(len(strip) - frames, size=(count, 1))
    return np.asarray(strip[starts + np.arange(frames)])


def _interpolate(knots: NDArray[np.floating], shares: NDArray[np.floating]) -> Floats:
    """Each row of `knots` as a line from 0 to 1, at that row of `shares`."""
    positions = shares * (knots.shape[1] - 1)
    left = np.minimum(positions.astype(int), knots.shape[1] - 2)
    before, after = (np.take_along_axis(knots, left + step, axis=1) for step in (0, 1))
    return np.asarray(before + (after - before) * (positions - left))


def _power(decibels: NDArray[np.floating] | float) -> Floats:
    return np.asarray(np.exp(np.asarray(decibels, np.float32) * _NEPERS_PER_DB))
