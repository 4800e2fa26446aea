"""Writing a `model.keras` without Keras, whose start would take longer than a day's search.

The archive is Keras's own format: the layers' settings in `config.json`, and their weights in
`model.weights.h5`, in groups that are named after the layers' classes and numbered in order.
"""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py

from narw_tf.models.metadata import LayerJson, ModelMetadata, SavedLayer, model_file, sources
from narw_tf.outputs import replaced_atomically

_KERAS_VERSION = "3.15.0"  # The oldest that the package supports.
_OWN_MODULES = {
    "RelativePicture": "general",
    "SoundEmbedding": "general",
    "PrependNone": "heads",
    "KernelResidual": "residual_layer",
    "ClipClassifier": "classifier",
}


def save_model(
    path: Path, model: ModelMetadata, layers: Sequence[SavedLayer], base: str | None = None
) -> None:
    """Write a model that ends in the last of `layers`. The same model gives the same bytes.

    Args:
        base: A saved model, on whose layers the new ones build. Those that nothing uses go.
    """
    old_layers, old_weights = list[LayerJson](), io.BytesIO()
    if base:
        with zipfile.ZipFile(model_file(base)) as archive:
            old_layers = json.loads(archive.read("config.json"))["config"]["graph"]["layers"]
            old_weights = io.BytesIO(archive.read("model.weights.h5"))
    graph = _used([*old_layers, *map(_layer_json, layers)])
    new_weights, weights = {layer.name: layer.weights for layer in layers}, io.BytesIO()
    with h5py.File(old_weights, "r" if base else "w") as old, h5py.File(weights, "w") as new:
        new.create_group("vars").attrs["name"] = "clip_classifier"
        old_groups = _group_names(old_layers)
        for name, group in _group_names(graph).items():
            if name in new_weights:
                variables = new.create_group(f"{group}/vars")
                variables.attrs["name"] = name
                for number, array in enumerate(new_weights[name]):
                    variables.create_dataset(str(number), data=array, dtype="float32")
            elif old_groups[name] in old:
                old.copy(old_groups[name], new, group)
    ends = {"input_layers": [graph[0]["name"], 0, 0], "output_layers": [graph[-1]["name"], 0, 0]}
    config = {"graph": {"name": "graph", "layers": graph, **ends}, "facts": model.stored()}
    members: dict[str, str | bytes] = {
        "metadata.json": json.dumps({"keras_version": _KERAS_VERSION}),
        "config.json": json.dumps(_object_json("ClipClassifier", config)),
        "model.weights.h5": weights.getvalue(),
    }
    with replaced_atomically(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def _object_json(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    module = _OWN_MODULES.get(kind)
    return {
        "module": f"narw_tf.models.{module}" if module else "keras.layers",
        "class_name": kind,
        "config": config,
        "registered_name": module and f"narw_tf>{kind}",
    }


def _layer_json(layer: SavedLayer) -> LayerJson:
    # Keras finds the shapes when it calls the layers.
    tensors = [
        {"shape": [None], "dtype": "float32", "keras_history": [source, 0, 0]}
        for source in layer.sources
    ]
    arguments = [{"class_name": "__keras_tensor__", "config": tensor} for tensor in tensors]
    return {
        **_object_json(layer.kind, {**layer.config, "name": layer.name, "dtype": "float32"}),
        "name": layer.name,
        "inbound_nodes": [{"args": arguments, "kwargs": {}}] if arguments else [],
    }


def _used(layers: Sequence[LayerJson]) -> list[LayerJson]:
    """The layers on which the last one depends. A name that comes twice means the later layer."""
    wanted, used = {layers[-1]["name"]}, []
    for layer in reversed(layers):
        if layer["name"] in wanted:
            wanted = wanted - {layer["name"]} | set(sources(layer))
            used.append(layer)
    return used[::-1]


def _group_names(layers: Sequence[LayerJson]) -> dict[str, str]:
    counts, groups = Counter[str](), {}
    for layer in layers:
        words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", layer["class_name"])
        stem = re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()
        groups[layer["name"]] = (
            f"layers/{stem}_{counts[stem]}" if counts[stem] else f"layers/{stem}"
        )
        counts[stem] += 1
    return groups
