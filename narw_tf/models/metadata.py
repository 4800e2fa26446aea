"""What a `model.keras` says about itself, and the table of backbones. Needs no TensorFlow."""

import hashlib
import io
import json
import math
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from narw_tf.errors import InputError
from narw_tf.logins import is_url

LayerJson = dict[str, Any]  # One layer of a functional model, as Keras serialises it.

BUNDLED = "bundled"
GENERAL = "general"  # The backbone of a search's model, which is no choice of `--backbone`.
FORMAT_VERSION = 2  # Version 1 lacks the fields after `format_version`, and gets their defaults.
GENERAL_FORMAT_VERSION = 3  # The same fields, and layers that a reader of version 2 does not know.
UPCALL_RATE_HZ = 1000  # The rate of a new model. A saved model states its own.
CONTEXT_FRAMES = 96  # As far as the notch and then the running median reach, together.
PICTURE_CONTEXT_FRAMES = 256  # As far as the background of a search's picture reaches.
PICTURE_MARGIN_FRAMES = 8  # What a search's model sees on either side of its window.
_FEW_FALSE_ALARMS = 10
STORED_FIELDS = (
    *("class_names", "sample_rate_hz", "clip_samples", "threshold", "detection_threshold"),
    *("detection_false_per_hour", "simulated", "format_version"),
    *("gap_s", "multi_label", "class_thresholds", "species", "notch", "false_alarms"),
)


class Backbone(NamedTuple):
    """One choice of `--backbone`.

    Attributes:
        first_layer: The name of its first layer with weights, by which a saved model is known.
        band_hz: What it hears at `UPCALL_RATE_HZ`.
        is_one_pass: Whether one pass over a long signal scores all of its windows.
    """

    first_layer: str
    band_hz: tuple[float, float]
    is_one_pass: bool


# Each is built by the function of its name in `backbones.py`.
BACKBONES = {
    "field": Backbone("field0_conv", (26, 438), is_one_pass=True),
    "compact": Backbone("compact0_conv", (26, 438), is_one_pass=True),
    "compact_median": Backbone("compact_median0_conv", (26, 438), is_one_pass=False),
    "lenet": Backbone("lenet0_conv", (0, 500), is_one_pass=False),
    "resnet18": Backbone("stem_conv", (0, 500), is_one_pass=False),
}


class FalseAlarms(NamedTuple):
    """A scan's false alarms per hour at a threshold, in some hours of held-out background.

    Other background from the same site should give between `low` and `high`.
    """

    threshold: float
    per_hour: float
    low: float
    high: float
    hours: float

    def __str__(self) -> str:
        expected = f"{self.low:,g} to {self.high:,g}" if self.low else f"up to {self.high:,g}"
        count, seconds = self.per_hour * self.hours, 3600 * self.hours
        length = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
        doubt = ", which is too little audio to tell more exactly"
        return (
            f"at a threshold of {self.threshold:.4g}, expect {expected} false alarms an hour "
            f"(about {self.per_hour:,g} an hour in {length} of held-out background"
            f"{doubt if count < _FEW_FALSE_ALARMS and self.hours < 1 else ''})"
        )


@dataclass(frozen=True)
class ModelMetadata:
    """What a program must know to use a model.

    The `STORED_FIELDS` are stored in the file. The others follow from its layers
    and its bytes, so leave them out when you make a model.

    Attributes:
        class_names: In output order: the background, the class of interest, then any others.
        threshold: With two classes, a clip that scores above it is a call.
        detection_threshold: The threshold for scanning, at which held-out background raised
            about `detection_false_per_hour` false alarms.
        simulated: Whether the model was trained on simulated audio alone.
        gap_s: The least time between two detections of a class.
        multi_label: Whether each class has a sigmoid of its own. The first output is then the
            probability of none.
        class_thresholds: The threshold for scanning of each class but the background. Empty where
            all have the `detection_threshold`.
        species: NOAA's codes of the classes that have any, each as label, species and call type.
        notch: Whether a scan in one pass takes steady tones out of the audio first.
        false_alarms: Of each class but the background, if they were measured with an interval.
        band_hz: The lowest and highest frequency that the model hears.
        context_samples: How much audio on either side of a window a scan uses for the background.
            A whole number of steps, and of the periods at which the background is renewed.
        backbone: A name in `BACKBONES`, `GENERAL`, or None for a network of the user's own.
        window_samples: The length of a scan's windows. That is the clip's, except that a search's
            model has the length of its sound, which is the middle of its clip.
        step_samples: The step between the windows.
        frame_samples: The step between the frames of the spectrogram, if a scan shares it.
        shared_layers: How many layers after the input a scan runs once for all windows.
        source: An absolute path, or `bundled`, which each installation finds for itself.
        sha256: Of the whole file.
    """

    class_names: tuple[str, ...]
    sample_rate_hz: int
    clip_samples: int
    threshold: float
    detection_threshold: float
    detection_false_per_hour: float
    simulated: bool
    format_version: int = FORMAT_VERSION
    gap_s: float = 2.0
    multi_label: bool = False
    class_thresholds: tuple[float, ...] = ()
    species: tuple[tuple[str, str, str], ...] = ()
    notch: bool = False
    false_alarms: tuple[FalseAlarms, ...] = ()
    band_hz: tuple[float, float] = (0, math.inf)
    context_samples: int = 0
    backbone: str | None = None
    window_samples: int = 0
    step_samples: int = 0
    frame_samples: int = 0
    shared_layers: int = 0
    source: str = ""
    sha256: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "window_samples", self.window_samples or self.clip_samples)
        object.__setattr__(self, "class_names", tuple(self.class_names))
        object.__setattr__(self, "class_thresholds", tuple(self.class_thresholds))
        object.__setattr__(self, "species", tuple(map(tuple, self.species)))
        object.__setattr__(self, "false_alarms", tuple(map(FalseAlarms._make, self.false_alarms)))

    @property
    def detection_thresholds(self) -> dict[str, float]:
        """The threshold for scanning of each class but the background."""
        labels = self.class_names[1:]
        values = self.class_thresholds or [self.detection_threshold] * len(labels)
        return dict(zip(labels, values, strict=True))

    @property
    def false_alarm_notes(self) -> list[str]:
        """A sentence for each class whose false alarms were measured with an interval."""
        classes = zip(self.class_names[1:], self.false_alarms, strict=False)
        return [f"In a scan for {label} {measured}." for label, measured in classes]

    @property
    def species_codes(self) -> dict[str, tuple[str, str]]:
        """NOAA's species and call type by class. Unless stated, only `upcall` has any."""
        usual = {name: ("RIWH", "RW_UPCALL") for name in self.class_names[1:] if is_upcall(name)}
        return usual | {label: (code, call_type) for label, code, call_type in self.species}

    @property
    def clip_s(self) -> float:
        return self.clip_samples / self.sample_rate_hz

    @property
    def is_one_pass(self) -> bool:
        """Whether one pass over a long signal scores all of its windows."""
        return self.shared_layers > 0

    def stored(self) -> dict[str, Any]:
        """The fields that a `model.keras` holds, as JSON values."""
        values = {name: getattr(self, name) for name in STORED_FIELDS}
        return dict(json.loads(json.dumps(values, default=float)))

    def with_layers(self, layers: Sequence[LayerJson]) -> Self:
        """A copy with the fields that follow from a model's layers, the input first."""
        front_end = layers[1]["config"]
        if layers[1]["class_name"] == "RelativePicture":
            return self._with_picture(front_end)
        names = {layer["name"] for layer in layers}
        backbone = next((name for name, row in BACKBONES.items() if row.first_layer in names), None)
        band_hz = (0.0, self.sample_rate_hz / 2)
        if "first_band" in front_end:
            bin_hz = self.sample_rate_hz / front_end["window_samples"]
            low_hz = front_end["first_band"] * bin_hz
            band_hz = (low_hz, low_hz + (front_end["bands"] - 1) * bin_hz)
        step = min(self.sample_rate_hz, self.clip_samples) // 2
        model = replace(self, band_hz=band_hz, backbone=backbone, step_samples=step)
        if not (backbone and BACKBONES[backbone].is_one_pass):
            return model
        shared = list(takewhile(lambda layer: layer["class_name"] != "Flatten", layers[1:]))
        frame = front_end["hop_samples"] * front_end.get("pooled_frames", 1)
        step = frame * math.prod(layer["config"].get("strides", [1])[0] for layer in shared)
        # With a longer step, a call could lie across the ends of two windows and in neither.
        if step > self.clip_samples // 2:
            return model
        context = 0
        if self.notch or shared[0]["class_name"] == "DualContrast":
            least = math.lcm(CONTEXT_FRAMES * frame, step)
            context = least * math.ceil(2 * self.clip_samples / least)
        return replace(
            model,
            step_samples=step,
            frame_samples=frame,
            context_samples=context,
            shared_layers=len(shared),
        )

    def _with_picture(self, picture: dict[str, Any]) -> Self:
        frame = picture["hop_samples"] * picture["pooled_frames"]
        return replace(
            self,
            band_hz=tuple(picture["band_hz"]),
            backbone=GENERAL,
            window_samples=2 * PICTURE_MARGIN_FRAMES * frame,
            step_samples=2 * frame,
            frame_samples=frame,
            context_samples=PICTURE_CONTEXT_FRAMES * frame,
            shared_layers=2,
        )


class SavedLayer(NamedTuple):
    name: str
    sources: list[str]  # The names of the layers whose outputs it takes.
    kind: str
    config: dict[str, Any]
    weights: list[Any]  # Arrays of float32.


def is_upcall(label: str) -> bool:
    """Whether a class is named as a right whale's upcall, such as `Up-calls` or `NARW upcall`."""
    letters = "".join(filter(str.isalpha, label.casefold()))
    return bool(re.fullmatch("(narw|rw|riwh|rightwhale)?upcalls?", letters))


def parse_species(texts: Iterable[str]) -> list[tuple[str, str, str]]:
    """Read the values of `--species` as labels, codes and call types."""
    codes = []
    for text in filter(None, ",".join(texts).split(",")):
        found = re.fullmatch(r"(.+): *([A-Za-z]\w*) *: *(\w*) *", text)
        if not found:
            raise InputError(
                f"--species={text} is not allowed; give LABEL:CODE:CALL_TYPE, such as "
                "fin:FIWH:FIWH_20HZ"
            )
        codes.append((found[1].strip(), found[2].upper(), found[3].upper()))
    return codes


def model_file(path: str | os.PathLike[str]) -> Path:
    """The `model.keras` that a path, a run folder or the word `bundled` stands for."""
    if path == BUNDLED:
        return Path(__file__).with_name("bundled.keras")
    if is_url(str(path)):
        raise InputError(f"the model {path} is a URL; copy it to a disk, and give that file")
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "model.keras"
    if not file.is_file():
        raise InputError(f"{file} does not exist; give the model.keras of a finished run")
    return file


def read_metadata(path: str | os.PathLike[str]) -> ModelMetadata:
    """Read a model's classes, rate, band, clip length and thresholds, without TensorFlow.

    Args:
        path: A `model.keras`, the run folder that holds it, or `"bundled"`.

    Raises:
        InputError: If the file is missing, damaged, not ours, or from a newer release.

    Example:
        >>> metadata = read_metadata("bundled")
        >>> metadata.class_names, metadata.sample_rate_hz, metadata.clip_s
        (('noise', 'upcall'), 1000, 2.0)
    """
    file = model_file(path)
    with refusing_damage(file), file.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        config = _read_config(file)
        source = str(path) if path == BUNDLED else str(file.absolute())
        metadata = ModelMetadata(**config["facts"], source=source, sha256=sha256)
        return metadata.with_layers(config["graph"]["layers"])


def read_layers(path: str | os.PathLike[str]) -> list[SavedLayer]:
    """Read a model's layers and weights without Keras, from the input to the output."""
    import h5py  # Here, as `--help` imports this module and must not wait for it.

    file = model_file(path)
    weights: dict[str, dict[int, Any]] = defaultdict(dict)

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            # Keras's safe mode refuses these too: they would read other files, or fill the memory.
            if item.external or item.is_virtual or item.nbytes > len(content):
                raise ValueError(f"{name} is not stored in the file")
            number = int(name.rpartition("/")[2])
            weights[item.parent.attrs["name"]][number] = item[...].astype("float32")

    with refusing_damage(file), zipfile.ZipFile(file) as archive:
        layers = _read_config(file)["graph"]["layers"]
        content = archive.read("model.weights.h5")
        with h5py.File(io.BytesIO(content)) as stored:
            stored.visititems(take)
        saved = []
        for layer in layers:
            name, kind = layer["name"], layer["class_name"]
            arrays = [array for _, array in sorted(weights[name].items())]
            saved.append(SavedLayer(name, sources(layer), kind, layer["config"], arrays))
        return saved


def sources(layer: LayerJson) -> list[str]:
    """The names of the layers whose outputs a layer takes, however its arguments are nested."""

    def names(part: Any) -> Iterator[str]:
        if isinstance(part, dict) and "keras_history" in part:
            yield part["keras_history"][0]
        elif isinstance(part, dict | list | tuple):
            for inner in part.values() if isinstance(part, dict) else part:
                yield from names(inner)

    return list(names(layer["inbound_nodes"]))


@contextmanager
def refusing_damage(file: Path) -> Iterator[None]:
    """Turn whatever the reading of a damaged model raises into one `InputError`."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{file} cannot be read ({error.strerror}); check its rights") from error
    except _DAMAGE as error:
        raise InputError(
            f"{file} is damaged or is not a narw_tf model ({type(error).__name__}); "
            "give the model.keras of a finished run, with its .keras ending"
        ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError),
)


def _read_config(file: Path) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        config: dict[str, Any] = json.loads(archive.read("config.json"))["config"]
    if (version := config["facts"]["format_version"]) > GENERAL_FORMAT_VERSION:
        raise InputError(
            f"{file} has model format {version}, from a newer narw_tf; upgrade narw_tf"
        )
    return config
