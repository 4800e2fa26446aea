"""What a user can ask of a search."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from narw_tf.detect.config import ScanConfig
from narw_tf.errors import InputError
from narw_tf.models.metadata import parse_species
from narw_tf.settings import PathLike, setting, shared_setting

_LOWEST_TOP_HZ, _HIGHEST_HZ = 5, 250_000


@dataclass(frozen=True, kw_only=True)
class SearchConfig(ScanConfig):
    """The settings of `search_recordings`, named as the flags of `python -m narw_tf.search`."""

    examples: PathLike | None = setting(
        None,
        "An annotation table, or a folder of them, with a box around each example. Each label is "
        "a sound of its own, and rejected rows are counter-examples.",
        is_path=True,
    )
    query: PathLike | Sequence[PathLike] = setting(
        (),
        "An audio file with one example of the sound, or a folder of them. Can be repeated.",
        tuple,
    )
    band_hz: str | Iterable[float] | None = setting(
        None, "LOW,HIGH: the sound's band, such as 15,30. Default: that of the examples.", list
    )
    top: int = setting(100, "How many hits of each label to keep.", int, minimum=1, maximum=10**6)
    label: str | None = setting(
        None, "What to call the hits. Default: the table's label, or the query's file name."
    )
    species: str | Iterable[str] = setting(
        (),
        "LABEL:CODE:CALL_TYPE: NOAA's codes for a label, such as fin:FIWH:FIWH_20HZ. Can be "
        "repeated. Default: none.",
        tuple,
    )
    model: PathLike | None = shared_setting(
        "model",
        help="A trained model whose embedding, band and window to search with. Default: the "
        "bundled embedding of sounds in general.",
    )
    label_column: str | None = shared_setting("label_column")
    label_map: str | dict[str, str] | None = shared_setting("label_map")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.paths:
            raise InputError("the recordings are missing; give a folder or files as arguments")
        if not (self.query or self.examples):
            raise InputError(
                "the example to search for is missing; add --examples=boxes.csv or --query=call.wav"
            )
        if self.band() and self.model:
            raise InputError("a --model has a band of its own; drop it, or drop --band_hz")
        parse_species(self.species)

    def band(self) -> tuple[float, float] | None:
        """`band_hz` as numbers."""
        if self.band_hz is None:
            return None
        with suppress(ValueError):
            low_hz, high_hz = map(float, str(self.band_hz).split(","))
            if 0 <= low_hz < high_hz and _LOWEST_TOP_HZ <= high_hz <= _HIGHEST_HZ:
                return low_hz, high_hz
        raise InputError(
            f"--band_hz={self.band_hz} is not allowed; give LOW,HIGH in hertz, such as 15,30, with "
            f"HIGH from {_LOWEST_TOP_HZ} to {_HIGHEST_HZ}"
        )
