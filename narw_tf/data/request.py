"""What the user says about the data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """The flags that decide which clips there are, with the clips' length in samples."""

    data: tuple[str, ...]
    test_data: tuple[str, ...]
    annotations: tuple[str, ...]
    label_column: str | None
    label_map: str | None
    timezone: str | None
    time_pattern: str | None
    unlisted_are_call_free: bool
    partial_annotations: bool
    channel: int | None
    clip_samples: int | None
    positive_class: str | None = None
    background_class: str | None = None
