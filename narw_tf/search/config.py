"""What a user can ask of a search."""

from collections.abc import Sequence
from dataclasses import dataclass

from narw_tf.detect.config import ScanConfig
from narw_tf.errors import InputError
from narw_tf.settings import PathLike, setting, shared_setting


@dataclass(frozen=True, kw_only=True)
class SearchConfig(ScanConfig):
    """The settings of `search_recordings`, named as the flags of `python -m narw_tf.search`."""

    model: PathLike = shared_setting("model", "bundled")
    query: PathLike | Sequence[PathLike] = setting(
        (),
        "An audio file with one example of the sound, or a folder of them. Can be repeated.",
        tuple,
    )
    top: int = setting(100, "How many hits to keep.", int, minimum=1, maximum=1_000_000)
    label: str | None = setting(
        None, "What to call the hits. Default: the model's class of interest."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.query:
            raise InputError("the example to search for is missing; add --query=call.wav")
