"""What a new model takes in: choosing its rate, band and clip length, and reading such clips."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from narw_tf.clips.classes import is_call_name, name_key, named
from narw_tf.clips.clip_set import MAX_CLIP_S, MIN_CLIP_SAMPLES, ClipCounts
from narw_tf.clips.selection import choose_clips
from narw_tf.clips.sources import DEFAULT_CLIP_S, find_sources, stated_labels
from narw_tf.clips.splits import Splits
from narw_tf.clips.survey import Band, Evidence, Sound, Survey, survey
from narw_tf.errors import InputError
from narw_tf.models.metadata import (
    BACKBONES,
    FORMAT_VERSION,
    GENERAL,
    GENERAL_FORMAT_VERSION,
    UPCALL_RATE_HZ,
    is_upcall,
    parse_species,
)
from narw_tf.models.transform import UPCALL_BAND_HZ, Transform, transform_for
from narw_tf.run.config import RunConfig
from narw_tf.run.methods import Scenario
from narw_tf.run.screening import Screening

_RATES_HZ = (250, 500, 1000, 2000, 4000, 8000, 16_000, 24_000, 32_000, 48_000, 96_000, 192_000)
_PASSED_SHARE = 0.455  # Of a rate. Resampling weakens what is higher.
_MARGINS = (0.6, 1.5)  # Room for other animals' pitch, and for background to compare with.
_USUAL_TOP_HZ = 21_000  # No margin should rule out recordings at 44.1 kHz.
_NARROWEST_HZ_S = 80  # Top of the band × clip length: enough bins to tell a pulse from a knock.
_SHORTEST_CLIP_S, _FEWEST_CYCLES = 0.5, 32
_USUAL_UPCALL_S = 1.4
_LONGEST_UPCALL_S = 5  # As annotated: some tables mark a whole window.
# Shares of a sound's octaves: with less it is not heard, and with more it needs no other band.
_BARELY_HEARD, _WELL_HEARD = 0.25, 0.6

_SAMPLES_PER_CLASS = 10**8  # 400 MB, where the rate is high.
# The notch takes out what is steady for longer, and is too coarse for the lowest bands.
_LONGEST_NOTCHED_SOUND_S, _LONGEST_NOTCHED_CLIP_S, _LOWEST_NOTCHED_RATE_HZ = 2, 4, 500

Species = tuple[tuple[str, str, str], ...]  # Labels, with NOAA's codes of species and call type.


@dataclass(frozen=True)
class ModelInput:
    """A model's sample rate, band and clip length. The defaults are for upcalls.

    Attributes:
        band_hz: The band that was asked for or chosen. See `heard_hz`.
        clip_s: None to leave the length to ready-made clips, or else at `DEFAULT_CLIP_S`.
        sound_s: How long the longest class's sound lasts, if it is known and not an upcall.
    """

    rate_hz: int = UPCALL_RATE_HZ
    band_hz: Band = UPCALL_BAND_HZ
    clip_s: float | None = None
    sound_s: float | None = None

    @property
    def is_upcall_band(self) -> bool:
        return self.rate_hz == UPCALL_RATE_HZ and math.dist(self.band_hz, UPCALL_BAND_HZ) < 1

    def transform(self, backbone: str, clip_samples: int) -> Transform | None:
        """Only `field` has a transform to choose. The others' bands scale with the rate."""
        if backbone != "field":
            return None
        return transform_for(self.rate_hz, self.band_hz, clip_samples)

    def heard_hz(self, backbone: str, clip_s: float) -> Band:
        """The band that a backbone really hears, which ends at bins of its transform."""
        if backbone == GENERAL:
            return self.band_hz
        transform = self.transform(backbone, round(clip_s * self.rate_hz))
        if transform:
            return transform.band_hz(self.rate_hz)
        low_hz, high_hz = BACKBONES[backbone].band_hz
        return low_hz * self.rate_hz / UPCALL_RATE_HZ, high_hz * self.rate_hz / UPCALL_RATE_HZ

    def gap_s(self, clip_s: float) -> float:
        """Twice the sound's length, within what a window of `clip_s` can tell apart."""
        if self.sound_s is None:
            return 2.0 if self.is_upcall_band else clip_s
        return round(min(max(2 * self.sound_s, clip_s * 2 / 3), clip_s), 3)


def choose_input(
    data: Survey,
    backbone: str,
    start: ModelInput,
    *,
    band_hz: Band | None,
    clip_s: float | None,
    adapts: bool,
    notes: list[str],
) -> ModelInput:
    """Settle what the flags leave open. Raises InputError if the calls would not be heard.

    Args:
        start: What holds unless the flags or the data say otherwise.
        band_hz: `--band_hz`.
        clip_s: `--clip_seconds`.
        adapts: Whether the data may set the band and the length of the clips.
    """
    sounds = [s for s in data.sounds if not (_is_upcall(data, s) and s.evidence != Evidence.BOXES)]
    is_served = _is_served(data, backbone, start)
    adapts = adapts and not is_served
    follows = bool(sounds) and (adapts or bool(band_hz) or not start.is_upcall_band)
    sound_s = max(sound.duration_s for sound in sounds) if follows else None
    if clip_s is None and data.is_uneven and adapts:
        clip_s = data.ready_made_s
        notes.append(f"The clips differ in length, so the middle {clip_s:g} s of each is used.")
    elif clip_s is None and data.ready_made_s is None:
        clip_s = start.clip_s or (_fitting_clip_s(sounds) if follows else None)
    length_s = clip_s or data.ready_made_s or DEFAULT_CLIP_S

    model_input = ModelInput(start.rate_hz, start.band_hz, clip_s, sound_s)
    band = band_hz or (_fitting_band_hz(data, length_s) if adapts else None)
    if band:
        model_input = ModelInput(_rate_hz(band, backbone, length_s), band, clip_s, sound_s)
    heard_hz = model_input.heard_hz(backbone, length_s)
    if band:
        found = "".join(f"{_described(sound)}. " for sound in sounds)
        notes.append(
            f"{found}The model hears {_hertz(heard_hz)} in clips of {length_s:g} s, at "
            f"{model_input.rate_hz:,} Hz; --band_hz and --clip_seconds change that."
        )
    for sound in sounds:
        if sound.evidence != Evidence.PASSING:
            _check_heard(sound, heard_hz, data, notes)
    return model_input


def _is_upcall(data: Survey, sound: Sound) -> bool:
    return data.has_upsweeps and sound.label == data.class_names[1]


def _is_served(data: Survey, backbone: str, start: ModelInput) -> bool:
    """Whether the upcalls' band is right: for upcalls, or for a backbone that is made for it."""
    heard_hz = start.heard_hz(backbone, DEFAULT_CLIP_S)
    first, *others = data.class_names[1:]
    sounds = {sound.label: sound for sound in data.sounds}
    if any(
        _heard_share(sounds[n].band_hz, heard_hz) < _BARELY_HEARD for n in others if n in sounds
    ):
        return False
    sound = sounds.get(first)
    if data.has_upsweeps or (
        is_upcall(first) and (not sound or sound.evidence == Evidence.PASSING)
    ):
        return True
    if data.rate_hz < 2 * heard_hz[1]:
        return False
    if sound is None:
        return True
    may_be_upcall = is_call_name(first) or is_upcall(first) or backbone != "field"
    is_heard = _heard_share(sound.band_hz, heard_hz) >= _WELL_HEARD
    return may_be_upcall and is_heard and sound.duration_s <= _LONGEST_UPCALL_S


def _fitting_clip_s(sounds: list[Sound]) -> float:
    """Twice the longest sound, as the rest shows its background. Low sounds need longer."""
    lowest_hz = min(math.sqrt(math.prod(sound.band_hz)) for sound in sounds)
    longest_s = max(sound.duration_s for sound in sounds)
    clip_s = max(2 * longest_s, _FEWEST_CYCLES / lowest_hz, _SHORTEST_CLIP_S)
    return min(math.ceil(round(clip_s * 2, 2)) / 2, MAX_CLIP_S)


def _fitting_band_hz(data: Survey, clip_s: float) -> Band:
    bands = [UPCALL_BAND_HZ if _is_upcall(data, s) else s.band_hz for s in data.sounds]
    lows, highs = zip(*bands or [(data.rate_hz / 20, data.rate_hz / 2)], strict=True)
    high_hz = max(*highs, _NARROWEST_HZ_S / clip_s)
    return _with_margins((min(lows), high_hz), data.rate_hz)


def _with_margins(band_hz: Band, own_rate_hz: float) -> Band:
    """A sound's band, widened as far as recordings at their own rate allow."""
    low_hz, high_hz = band_hz
    high_hz = max(min(_MARGINS[1] * high_hz, _USUAL_TOP_HZ), high_hz)
    high_hz = min(high_hz, (_PASSED_SHARE - 0.002) * own_rate_hz)  # Less what rounding may add.
    return float(f"{min(_MARGINS[0] * low_hz, high_hz / 2):.2g}"), float(f"{high_hz:.3g}")


def _rate_hz(band_hz: Band, backbone: str, clip_s: float) -> int:
    share = min(BACKBONES[backbone].band_hz[1] / UPCALL_RATE_HZ, _PASSED_SHARE)
    if backbone == "field":
        share = _PASSED_SHARE
    least_hz = max(band_hz[1] / share, MIN_CLIP_SAMPLES / clip_s)
    return next((rate_hz for rate_hz in _RATES_HZ if rate_hz >= least_hz), math.ceil(least_hz))


def _check_heard(sound: Sound, heard_hz: Band, data: Survey, notes: list[str]) -> None:
    share = _heard_share(sound.band_hz, heard_hz)
    if share >= _WELL_HEARD:
        return
    problem = f"{_described(sound)}, but the model would hear {_hertz(heard_hz)}"
    remedy = "pass --band_hz={:g},{:g}".format(*_with_margins(sound.band_hz, data.rate_hz))
    if len(data.class_names) > 2:
        remedy += " and train a model for this class alone"
    if share < _BARELY_HEARD:
        raise InputError(f"{problem}; {remedy}")
    notes.append(f"{problem}; to hear it all, {remedy}.")


def _heard_share(band_hz: Band, heard_hz: Band) -> float:
    """How much two bands overlap in octaves, as a share of the narrower."""
    lows, highs = zip(band_hz, (max(heard_hz[0], 1), heard_hz[1]), strict=True)
    narrower = min(high / low for low, high in zip(lows, highs, strict=True))
    return math.log(min(highs) / max(lows)) / math.log(max(narrower, 1.001))


def _described(sound: Sound) -> str:
    return (
        f"The class {sound.label} lies from {_hertz(sound.band_hz)} ({sound.evidence.value}) and "
        f"lasts about {sound.duration_s:.2g} s"
    )


def _hertz(band_hz: Band) -> str:
    return f"{band_hz[0]:.0f} to {band_hz[1]:.0f} Hz"


class TrainingData(NamedTuple):
    """A run's clips, in the form that its model takes."""

    clips: Splits
    model_input: ModelInput
    sounds_like_upcalls: bool = True
    is_named_upcalls: bool = True


def read_training_data(
    config: RunConfig,
    scenario: Scenario,
    start: ModelInput,
    backbone: str,
    notes: list[str],
    *,
    adapts: bool,
    full_band: bool,
) -> TrainingData:
    """Choose the band and the clips' length, and read the clips in them.

    Args:
        start: As for `choose_input`, and so is `adapts`.
        full_band: Whether the model takes in all up to half its rate, as a user's backbone does.
    """
    wanted = ClipCounts(
        positives=config.positives,
        negatives=config.negatives,
        default_positives=scenario.positives,
        default_negatives=scenario.negatives,
    )
    if backbone == GENERAL and (config.band_hz or config.clip_seconds or not config.data):
        raise InputError(
            "a search's model keeps its band and its clips' length; give --data, and neither "
            "--band_hz nor --clip_seconds"
        )
    request = config.data_request(start.rate_hz)
    if not config.data:
        model_input = ModelInput(start.rate_hz, config.band() or start.band_hz)
        clips = choose_clips(request, wanted, config.seed, notes)
        return TrainingData(clips, replace(model_input, clip_s=config.clip_seconds))
    sources = find_sources(request, notes)
    data = survey(sources, request, wanted, config.seed)
    model_input = choose_input(
        data,
        backbone,
        start,
        band_hz=config.band(),
        clip_s=config.clip_seconds,
        adapts=adapts,
        notes=notes,
    )
    clip_s = model_input.clip_s or data.ready_made_s or DEFAULT_CLIP_S
    _, top_hz = model_input.heard_hz(backbone, clip_s)
    request = replace(
        request,
        rate_hz=model_input.rate_hz,
        min_rate_hz=model_input.rate_hz if full_band else 2 * top_hz,
        clip_seconds=model_input.clip_s,
    )
    if not model_input.is_upcall_band:
        most = round(_SAMPLES_PER_CLASS / (clip_s * model_input.rate_hz))
        wanted = replace(
            wanted,
            default_positives=min(scenario.positives, most),
            default_negatives=scenario.negatives and min(scenario.negatives, most),
        )
    sound_s = model_input.sound_s or (_USUAL_UPCALL_S if model_input.is_upcall_band else clip_s / 2)
    screen = Screening(model_input.band_hz, sound_s) if config.screen_background else None
    clips = choose_clips(request, wanted, config.seed, notes, sources, screen)
    is_named = any(map(is_upcall, [*stated_labels(sources), config.positive_class or ""]))
    return TrainingData(clips, model_input, data.has_upsweeps, is_named)


def species_of(
    data: TrainingData, config: RunConfig, inherited: Species, notes: list[str]
) -> Species:
    """The codes to store: those of `--species`, or else those `inherited` from `--init`."""
    class_names = data.clips.train.class_names
    may_be_upcalls = data.is_named_upcalls or data.sounds_like_upcalls
    species = [
        (named("species", label, class_names[1:]), code, call_type)
        for label, code, call_type in dict.fromkeys(parse_species(config.species))
    ]
    if len({label for label, _, _ in species}) < len(species):
        raise InputError("--species gives one class two sets of codes; keep one")
    codes_by_key = {name_key(label): codes for label, *codes in inherited}
    for name in class_names[1:]:
        if name_key(name) in codes_by_key and name not in (label for label, _, _ in species):
            code, call_type = codes_by_key[name_key(name)]
            species.append((name, code, call_type))
    name = class_names[1]  # Unlabelled or numbered rows are named upcall, whatever they mark.
    if is_upcall(name) and not may_be_upcalls and name not in (label for label, _, _ in species):
        species.append((name, "", ""))
        notes.append(
            f"The data does not name its calls, and they do not look like upcalls, so {name} gets "
            f"no species code; if they are, pass --species={name}:RIWH:RW_UPCALL."
        )
    return tuple(species)


def scanning_metadata(data: TrainingData, backbone: str) -> dict[str, Any]:
    """The fields of the model's metadata that say how it is to scan."""
    model_input, clips = data.model_input, data.clips.train
    clip_s = clips.clip_samples / clips.rate_hz
    is_brief = (model_input.sound_s or 0) <= _LONGEST_NOTCHED_SOUND_S
    is_brief &= model_input.is_upcall_band or clip_s <= _LONGEST_NOTCHED_CLIP_S
    return {
        "format_version": GENERAL_FORMAT_VERSION if backbone == GENERAL else FORMAT_VERSION,
        "gap_s": model_input.gap_s(clip_s),
        "multi_label": clips.targets is not None,
        "notch": backbone == "field" and is_brief and clips.rate_hz >= _LOWEST_NOTCHED_RATE_HZ,
    }
