"""The augmentation of a run, and whether simulated upcalls may stand in for its calls."""

from narw_tf.audio import SAMPLE_RATE_HZ
from narw_tf.data.augmentation import AUGMENTATIONS, Augmenter
from narw_tf.data.clips import Clips
from narw_tf.errors import InputError
from narw_tf.simulation.channel import SHORTEST_COLOURED_SAMPLES
from narw_tf.simulation.upsweeps import SHORTEST_CLIP_SAMPLES, look_like_upcalls
from narw_tf.training.config import RunConfig

# The more real calls there are, the less simulated ones have to add.
_FEW_CALLS, _SIMULATED_SHARES = 64, (0.05, 0.6)
_STRENGTH_WITH_PLENTY = 0.4


def choose_augmenter(
    config: RunConfig, clips: Clips, has_plenty: bool, notes: list[str]
) -> Augmenter | None:
    augmentations, share = _augmentations(config), 0.0
    if "colour" in augmentations and clips.clip_samples < SHORTEST_COLOURED_SAMPLES:
        raise InputError(
            f"--augment=colour needs clips of {SHORTEST_COLOURED_SAMPLES / SAMPLE_RATE_HZ:g} s or "
            "more, to tell a call from its background; leave colour out"
        )
    if _simulates_calls(config, clips, notes):
        least, most = _SIMULATED_SHARES
        share = round(max(least, most * min(1, _FEW_CALLS / (clips.labels == 1).sum()) ** 0.5), 2)
        notes.append(
            f"{share:.0%} of the calls in training were simulated upcalls, laid over the "
            "background clips; --simulated_calls=off trains without simulated sounds."
        )
    if not (augmentations or share):
        return None
    strength = _STRENGTH_WITH_PLENTY if has_plenty else 1.0
    return Augmenter(clips, augmentations, share, config.seed, strength)


def _augmentations(config: RunConfig) -> tuple[str, ...]:
    text = config.augment or config.defaults.augment
    names = {name.strip() for name in text.split(",")}
    if names != {"none"} and not names <= set(AUGMENTATIONS):
        raise InputError(
            f"--augment={text} is unknown; give none, or some of {','.join(AUGMENTATIONS)}"
        )
    return tuple(name for name in AUGMENTATIONS if name in names)


def _simulates_calls(config: RunConfig, clips: Clips, notes: list[str]) -> bool:
    wish = config.simulated_calls or config.defaults.simulated_calls
    if config.method.clips_per_anchor > 1 and wish == "on":
        raise InputError(
            f"--loss={config.loss} mines among the real clips, so it cannot use "
            "--simulated_calls=on; drop one"
        )
    if wish != "auto" or config.method.clips_per_anchor > 1:
        return wish == "on"
    is_call = clips.labels == 1
    # A further class may hold upsweeps too, which simulated ones would then contradict.
    others = [clips.waveforms[clips.labels == label] for label in set(clips.labels[~is_call])]
    if clips.clip_samples < SHORTEST_CLIP_SAMPLES:
        reason = "are too short to show an upsweep"
    elif look_like_upcalls(clips.waveforms[is_call], *others):
        return True
    else:
        reason = "do not stand out from the others as low upsweeps"
    notes.append(
        f"No simulated upcalls were used, as the {clips.class_names[1]} clips {reason}; "
        "--simulated_calls=on uses them anyway."
    )
    return False
