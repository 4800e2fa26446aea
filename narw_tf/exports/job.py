"""The job that exports a model."""

import hashlib
import importlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from narw_tf.errors import InputError
from narw_tf.exports.config import ExportConfig
from narw_tf.exports.formats import FORMATS, missing_converter, require_converter
from narw_tf.models.metadata import model_file
from narw_tf.outputs import (
    FORMAT_VERSION,
    METRICS_FILE,
    OutputFolder,
    Result,
    output_path,
    read_json,
    write_json,
)
from narw_tf.runtime import start_tensorflow

log = logging.getLogger(__name__)


def export_model(config: ExportConfig) -> Result:
    """Write a model in another format, once that format's runtime has reproduced its scores.

    Raises:
        InputError: If the model or the output folder cannot be used, a converter is missing, or
            the export does not agree with the model.
    """
    source = model_file(config.model)
    folder = _output_folder(config, source)
    product = folder.path / FORMATS[config.format].product
    if result := folder.finished([product.name]):
        log.info("This export has finished already; --overwrite repeats it.")
        return result
    require_converter(config.format)
    start_tensorflow()
    from narw_tf.models.classifier import load_model

    model = load_model(source)
    log.info(f"Converting {source} to {config.format}...")
    with folder.claimed(), tempfile.TemporaryDirectory(".partial", ".", folder.path) as scratch:
        draft = Path(scratch) / product.name
        with _silenced():
            checks = _write_and_check(model, config.format, draft)
        if product.exists():  # From an attempt that was killed before its last step.
            product.rename(draft.with_name("earlier"))
        draft.rename(product)
        simulated = ["The model was trained on simulated audio alone."] * model.simulated
        metrics = {
            **model.facts.stored(),
            "format_version": FORMAT_VERSION,
            "format": config.format,
            "file": product.name,
            **checks,
            "notes": [*FORMATS[config.format].notes, *simulated],
        }
        write_json(folder.path / METRICS_FILE, metrics)
    return Result(folder.path, read_json(folder.path / METRICS_FILE))


def _output_folder(config: ExportConfig, source: Path) -> OutputFolder:
    try:
        fingerprint = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{source} cannot be read ({error.strerror}); check --model") from None
    identity = {"command": "export", "format": config.format, "model_fingerprint": fingerprint}
    path = output_path(config.output_dir, config.format, identity)
    products = [each.product for each in FORMATS.values()]
    return OutputFolder(path, identity, config.values(deciding=False), products, config.overwrite)


def _write_and_check(model: Any, name: str, path: Path) -> dict[str, Any]:
    from narw_tf.exports.checking import TOLERANCE, compare

    try:
        module = importlib.import_module(f"narw_tf.exports.{name}")
    except ImportError as error:
        raise missing_converter(name, f"does not load ({error})") from error
    module.write(model, path)
    agreement = compare(model, module.load(path))
    if not agreement.is_close:
        raise InputError(
            f"in {module.RUNTIME} the export does not score within {TOLERANCE} of the model (the "
            f"largest difference is {agreement.largest_difference:.2g}, and {agreement.ties} of "
            f"{agreement.clips} clips have tied neighbours), so it is not written; use another "
            "--format"
        )
    return {"runtime": module.RUNTIME, **asdict(agreement)}


@contextmanager
def _silenced() -> Iterator[None]:
    """The converters report their progress from C++, from logging and with print."""
    sys.stderr.flush()
    stderr, disabled = os.dup(2), logging.root.manager.disable
    with (
        open(os.devnull, "w") as sink,
        redirect_stdout(sink),
        redirect_stderr(sink),
        warnings.catch_warnings(action="ignore"),
    ):
        os.dup2(sink.fileno(), 2)
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(disabled)
            os.dup2(stderr, 2)
            os.close(stderr)
