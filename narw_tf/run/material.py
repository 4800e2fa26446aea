"""What a run learns from: its clips as the model will hear them, and what they say of the model."""

from dataclasses import fields, replace
from typing import Any, NamedTuple

from narw_tf.clips.classes import named
from narw_tf.clips.clip_set import ClipCounts, DataRequest
from narw_tf.clips.selection import choose_clips
from narw_tf.clips.sources import DEFAULT_CLIP_S, find_sources, stated_labels
from narw_tf.clips.splits import Splits
from narw_tf.clips.survey import survey
from narw_tf.errors import InputError
from narw_tf.models.metadata import is_upcall
from narw_tf.run.config import ClipJobConfig, RunConfig
from narw_tf.run.hearing import Hearing, choose_hearing
from narw_tf.run.methods import Scenario
from narw_tf.run.pretrained import InitialWeights

_SAMPLES_PER_CLASS = 10**8  # 400 MB, where the rate is high.
# The notch takes out what is steady for longer, and is too coarse for the lowest bands.
_LONGEST_NOTCHED_SOUND_S, _LONGEST_NOTCHED_CLIP_S, _LOWEST_NOTCHED_RATE_HZ = 2, 4, 500


class Material(NamedTuple):
    clips: Splits
    hearing: Hearing
    sounds_like_upcalls: bool = True
    is_named_upcalls: bool = True


def data_request(config: ClipJobConfig, rate_hz: int) -> DataRequest:
    """The flags that say where the clips are and how to read them, for a model of this rate."""
    names = {field.name for field in fields(DataRequest)}
    flags = {name: value for name, value in vars(config).items() if name in names}
    return DataRequest(**flags, rate_hz=rate_hz)


def read_material(
    config: RunConfig,
    scenario: Scenario,
    init: InitialWeights,
    notes: list[str],
    *,
    is_early: bool,
    hears_all: bool,
) -> Material:
    """Choose the band and the clips' length, and read the clips in them."""
    wanted = ClipCounts(
        positives=config.positives,
        negatives=config.negatives,
        default_positives=scenario.positives,
        default_negatives=scenario.negatives,
    )
    request = data_request(config, init.hearing.rate_hz)
    if is_early or not config.data:
        hearing = Hearing(init.hearing.rate_hz, config.band() or init.hearing.band_hz)
        clips = choose_clips(request, wanted, config.seed, notes)
        return Material(clips, replace(hearing, clip_s=config.clip_seconds))
    sources = find_sources(request, notes)
    data = survey(sources, request, wanted, config.seed)
    backbone = config.backbone or init.backbone or scenario.backbone
    hearing = choose_hearing(
        data,
        backbone,
        init.hearing,
        band_hz=config.band(),
        clip_s=config.clip_seconds,
        adapts=scenario.adapts and init.file is None,
        notes=notes,
    )
    clip_s = hearing.clip_s or data.ready_made_s or DEFAULT_CLIP_S
    request = replace(
        request,
        rate_hz=hearing.rate_hz,
        min_rate_hz=hearing.rate_hz if hears_all else 2 * hearing.heard_hz(backbone, clip_s)[1],
        clip_seconds=hearing.clip_s,
    )
    if not hearing.is_usual:
        most = round(_SAMPLES_PER_CLASS / (clip_s * hearing.rate_hz))
        wanted = replace(
            wanted,
            default_positives=min(scenario.positives, most),
            default_negatives=scenario.negatives and min(scenario.negatives, most),
        )
    clips = choose_clips(request, wanted, config.seed, notes, sources)
    is_named = any(map(is_upcall, [*stated_labels(sources), config.positive_class or ""]))
    return Material(clips, hearing, data.has_upsweeps, is_named)


def species_of(
    material: Material, config: RunConfig, notes: list[str]
) -> tuple[tuple[str, str, str], ...]:
    """The codes to store. Unlabelled or numbered rows are named upcall, whatever they mark."""
    class_names = material.clips.train.class_names
    may_be_upcalls = material.is_named_upcalls or material.sounds_like_upcalls
    species = [
        (named("species", label, class_names[1:]), code, call_type)
        for label, code, call_type in dict.fromkeys(config.species_codes())
    ]
    if len({label for label, _, _ in species}) < len(species):
        raise InputError("--species gives one class two sets of codes; keep one")
    name = class_names[1]
    if is_upcall(name) and not may_be_upcalls and name not in (label for label, _, _ in species):
        species.append((name, "", ""))
        notes.append(
            f"The data does not name its calls, and they do not look like upcalls, so {name} gets "
            f"no species code; if they are, pass --species={name}:RIWH:RW_UPCALL."
        )
    return tuple(species)


def traits_of(material: Material, backbone: str) -> dict[str, Any]:
    """The fields of the model's metadata that say how it is to scan."""
    hearing, clips = material.hearing, material.clips.train
    clip_s = clips.clip_samples / clips.rate_hz
    is_brief = (hearing.sound_s or 0) <= _LONGEST_NOTCHED_SOUND_S
    is_brief &= hearing.is_usual or clip_s <= _LONGEST_NOTCHED_CLIP_S
    return {
        "gap_s": hearing.gap_s(clip_s),
        "multi_label": clips.targets is not None,
        "notch": backbone == "field" and is_brief and clips.rate_hz >= _LOWEST_NOTCHED_RATE_HZ,
    }
