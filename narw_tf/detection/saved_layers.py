"""The layers of a `model.keras`, read without Keras."""

import io
import json
import zipfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narw_tf.detection.scores import Floats

_MODEL_FORMAT_VERSION = 1


class SavedLayer(NamedTuple):
    kind: str
    config: dict[str, Any]
    weights: list[Floats]


def read_chain(path: Path) -> list[SavedLayer]:
    """The layers from the input to the output.

    Raises:
        ValueError: If the model is of another format or branches, or its weights lie elsewhere.
    """
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))["config"]
        if config["facts"]["format_version"] != _MODEL_FORMAT_VERSION:
            raise ValueError("the layers may mean something else")
        layers = config["graph"]["layers"]
        for earlier, layer in pairwise(layers):
            ((source,),) = (call["args"] for call in layer["inbound_nodes"])
            if source["config"]["keras_history"][0] != earlier["name"]:
                raise ValueError("the layers are no chain")
        weights = _weights_by_layer(archive.read("model.weights.h5"))
    return [
        SavedLayer(each["class_name"], each["config"], weights[each["name"]]) for each in layers
    ]


def _weights_by_layer(content: bytes) -> dict[str, list[Floats]]:
    import h5py  # Here, as a scan that finds nothing new is done before it would have loaded.

    weights: dict[str, list[Floats]] = defaultdict(list)

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            # Keras's safe mode refuses these too: they would read other files, or fill the memory.
            if item.external or item.is_virtual or item.nbytes > len(content):
                raise ValueError(f"{name} is not stored in the file")
            weights[item.parent.attrs["name"]].append(np.asarray(item, np.float32))

    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(take)
    return weights
