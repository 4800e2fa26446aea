"""The job that exports a model."""

import importlib.util
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from narw_tf.errors import InputError
from narw_tf.export.config import FORMATS, ExportConfig
from narw_tf.models.metadata import STORED_FIELDS, ModelMetadata, read_metadata
from narw_tf.outputs import OutputFolder, Result, output_path
from narw_tf.runtime import silenced_stderr, start_tensorflow

log = logging.getLogger(__name__)

# An export of a model in format 1 has only that format's fields.
_METRICS = (*STORED_FIELDS[:7], "file", "runtime", "clips", "ties", "largest_difference", "notes")


def export_model(config: ExportConfig | None = None, **flags: Any) -> Result:
    """Write a model in another format, once that format's runtime has reproduced its scores.

    Args:
        config: The model, the format and the output folder.
        **flags: The same settings as keywords.

    Raises:
        InputError: If the model or the output folder cannot be used, a converter is missing, or
            the export does not agree with the model.

    Example:
        result = export_model(model="runs/first", format="onnx")
        print(result.output_dir / result.metrics["file"])
    """
    config = ExportConfig.given(config, flags)
    metadata, name = read_metadata(config.model), config.format
    identity = {"command": "export", "format": name, "model_fingerprint": metadata.sha256[:16]}
    folder = OutputFolder(
        output_path(config.output_dir, name, identity),
        identity,
        config.values(deciding=False),
        [format_.file for format_ in FORMATS.values()],
        config.overwrite,
    )
    product, notes = folder.path / FORMATS[name].file, _notes(name, metadata)
    result = folder.finished([product.name], _METRICS)
    if result:
        log.info("This export has finished already; --overwrite repeats it.")
        if result.metrics["notes"] != notes:
            log.warning("It is from another narw_tf, with other settings; pass --overwrite.")
        return result
    if any(importlib.util.find_spec(module) is None for module, _ in FORMATS[name].requires):
        raise _missing_converter(name, "is not installed")
    start_tensorflow()
    from narw_tf.models.classifier import load_model

    model = load_model(metadata.source)
    log.info(f"Converting {metadata.source} to {name}...")
    with folder.claimed(), tempfile.TemporaryDirectory(".partial", ".", folder.path) as scratch:
        draft = Path(scratch) / product.name
        with _silenced():
            checks = _write_and_check(model, name, draft)
        files = [path for path in (draft, *draft.rglob("*")) if path.is_file()]
        names = [path.relative_to(scratch).as_posix() for path in files]
        folder.own_files.add(name for name in names if "/" in name)
        for path, relative in zip(files, names, strict=True):
            path.replace(folder.path / relative)
        stated = metadata.stored()
        del stated["format_version"]  # In metrics.json, that name is the folder's version.
        written = {"format": name, "file": product.name, **checks, "notes": notes}
        return folder.finish({**stated, **written, "band_hz": metadata.band_hz})


def _notes(name: str, model: ModelMetadata) -> list[str]:
    """What the user must know or do, beside loading the file."""
    notes = ["The model was trained on simulated audio alone."] * model.simulated
    if name != "pamguard":
        return notes
    thresholds, hop_s = model.detection_thresholds, model.window_samples / model.sample_rate_hz / 4
    by_class = ", ".join(f"{value:.6g} for {label}" for label, value in thresholds.items())
    return [
        "The zip follows PAMGuard's source code, and has not been opened in PAMGuard.",
        "PAMGuard does not take these from the zip, so set them once it is loaded:",
        f'1. Turn on "Use default segment length", which makes it {model.clip_s:g} s.',
        f"2. Then set the hop to {hop_s:g} s, in samples of your audio: "
        f"{hop_s * 48_000:.0f} at 48 kHz.",
        f'3. Set the threshold, "Min. prediction", to {min(thresholds.values()):.6g}.'
        + f" It takes only one; the classes' own are {by_class}."
        * (len({*thresholds.values()}) > 1),
        f"4. Beside it, untick {model.class_names[0]}, which else counts as a detection.",
        *notes,
    ]


def _write_and_check(model: Any, name: str, path: Path) -> dict[str, Any]:
    from narw_tf.export import formats
    from narw_tf.export.checking import TOLERANCE, compare

    try:
        export = getattr(formats, name)(model, path)
    except ImportError as error:
        raise _missing_converter(name, f"does not load ({error})") from error
    agreement = compare(model, export.probabilities)
    if not agreement.is_close:
        raise InputError(
            f"in {export.runtime} the export does not score within {TOLERANCE} of the model (the "
            f"largest difference is {agreement.largest_difference:.2g}, and {agreement.ties} of "
            f"{agreement.clips} clips have tied neighbours), so it is not written; use another "
            "--format"
        )
    return {"runtime": export.runtime, **asdict(agreement)}


def _missing_converter(name: str, problem: str) -> InputError:
    packages = " ".join(f'"{package}"' for _, package in FORMATS[name].requires)
    return InputError(
        f"--format={name} needs the extra narw_tf[{name}], which {problem}; run: "
        f"python -m pip install --upgrade {packages}"
    )


@contextmanager
def _silenced() -> Iterator[None]:
    """The converters report their progress from C++, from logging and with print."""
    sink, disabled = io.StringIO(), logging.root.manager.disable
    with (
        silenced_stderr(),
        redirect_stdout(sink),
        redirect_stderr(sink),
        warnings.catch_warnings(action="ignore"),
    ):
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(disabled)
