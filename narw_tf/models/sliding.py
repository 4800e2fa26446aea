"""A saved model's outputs for every window of a long signal, as a scan computes them.

The layers that the windows share run once for all, in NumPy. TensorFlow is started only for a
network whose windows share nothing, or for a head that `dense` does not know.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narw_tf.audio.notch import without_tones
from narw_tf.models import dense
from narw_tf.models.convolution import Floats, Step, runs
from narw_tf.models.metadata import CONTEXT_FRAMES, ModelMetadata, read_layers
from narw_tf.runtime import start_tensorflow

_WINDOWS_PER_PASS = 512  # With more, the maps fall out of the processor's cache.
_WINDOWS_PER_BATCH = 8  # Of a network whose windows share nothing.
_NOTCH_HOP_FRAMES = CONTEXT_FRAMES // 12  # The context is then three of the notch's periods.
_FLOOR = 1e-4
_MOST_NEIGHBOURS = 2  # On each side. The context has room for no more.
_LARGE_BLOCK_BYTES = 30 * 2**20
_ALL = slice(None)

Outputs = Callable[..., Floats]  # Of a mono signal, and perhaps a slice of its windows.


class SlidingModel:
    """A model's outputs for the windows `signal[i * step_samples :][:window_samples]`.

    They are the model's own outputs for each window, unless it has `context_samples`. Then steady
    tones are taken out if it has a `notch`, and the background is that around the window.

    Args:
        loaded: The same model in Keras, if the caller has it already.
    """

    def __init__(self, model: ModelMetadata, loaded: Any = None) -> None:
        self._model, self._loaded = model, loaded
        self._layers = read_layers(model.source) if model.is_one_pass else []
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it
        # hands every map back to the system, and the page faults take as long as the arithmetic.
        np.empty(_LARGE_BLOCK_BYTES, np.uint8)

    @cached_property
    def probabilities(self) -> Outputs:
        """The function from mono samples to `(windows, classes)`."""
        return self._or_none(self._up_to((self._layers or self._keras.layers)[-1].name))

    @cached_property
    def embeddings(self) -> Outputs:
        """The function from mono samples to `(windows, d)`."""
        return self._or_none(self._up_to("embedding"))

    @cached_property
    def side_by_side(self) -> Outputs:
        """The function from mono samples to the probabilities and then the embedding, in a row."""
        last = (self._layers or self._keras.layers)[-1]
        return self._or_none(self._up_to(last.name, "embedding"))

    def heard(self, signal: Floats) -> Floats:
        """Return a mono signal as the network gets it."""
        if not (self._model.notch and self._model.is_one_pass):
            return signal
        return without_tones(signal, _NOTCH_HOP_FRAMES * self._model.frame_samples)

    def _or_none(self, outputs: Outputs) -> Outputs:
        """A signal shorter than a window gets no rows, of the usual width."""
        silence = np.zeros(self._model.window_samples, np.float32)
        return lambda signal, windows=_ALL: (
            outputs(silence, _ALL)[:0] if len(signal) < len(silence) else outputs(signal, windows)
        )

    def _up_to(self, *names: str) -> Outputs:
        model = self._model
        if not model.is_one_pass:
            per_window = self._in_keras(self._keras.input, names, _WINDOWS_PER_BATCH)
            return lambda signal, windows: per_window(
                runs(signal, model.clip_samples, model.step_samples)[windows]
            )
        first, *shared = self._layers[1 : model.shared_layers + 1]
        front_end = dense.front_end(first, model.context_samples)
        steps = [*map(dense.step_of, dense.folded(shared)), self._head(names)]
        frames_per_step = model.step_samples // model.frame_samples

        def apply(signal: Floats, windows: slice) -> Floats:
            maps, parts = front_end(self.heard(signal)), []
            total = (len(signal) - model.window_samples) // model.step_samples + 1
            overlap, wanted = len(maps) - total * frames_per_step, range(total)[windows]
            for start in wanted[::_WINDOWS_PER_PASS]:
                count = min(_WINDOWS_PER_PASS, wanted.stop - start)
                values = maps[start * frames_per_step :][: count * frames_per_step + overlap]
                values.flags.writeable = False  # The next pass needs the overlap.
                parts.append(reduce(lambda values, step: step(values), steps, values)[:count])
            return np.concatenate(parts)

        return apply

    def _head(self, names: Sequence[str]) -> Step:
        """From the last shared maps, in which each frame is one window, to some layers' outputs."""
        last = max(number for number, layer in enumerate(self._layers) if layer.name in names)
        last_shared, *layers = self._layers[self._model.shared_layers : last + 1]
        if not all(map(dense.is_known, layers)):
            inputs = self._keras.get_layer(last_shared.name).output
            per_window = self._in_keras(inputs, names, _WINDOWS_PER_PASS // 8)
            return lambda maps: per_window(maps.reshape(-1, *inputs.shape[1:]))
        steps = [(layer, dense.step_of(layer)) for layer in layers]

        def apply(maps: Floats) -> Floats:
            outputs = {last_shared.name: maps}
            for layer, step in steps:
                outputs[layer.name] = step(*(outputs[source] for source in layer.sources))
            return np.hstack([outputs[name] for name in names])

        return apply

    @cached_property
    def _keras(self) -> Any:
        if self._loaded is not None:
            return self._loaded
        start_tensorflow()
        from narw_tf.models.classifier import load_model

        return load_model(self._model.source)

    def _in_keras(self, inputs: Any, names: Sequence[str], batch_size: int) -> Step:
        import keras
        import tensorflow as tf

        wanted = [self._keras.get_layer(name).output for name in names]
        part = keras.Model(inputs, keras.ops.concatenate(wanted, axis=1))
        # One shape for all batches: oneDNN keeps memory for every shape that it has seen.
        signature = [tf.TensorSpec([batch_size, *inputs.shape[1:]], tf.float32)]
        outputs = tf.function(lambda x: part(x, training=False), signature, autograph=False)

        def apply(rows: Floats) -> Floats:
            batches = np.arange(-(-len(rows) // batch_size) * batch_size).reshape(-1, batch_size)
            results = [outputs(rows[batch % len(rows)]).numpy() for batch in batches]
            return np.concatenate(results)[: len(rows)]

        return apply


def call_scores(model: ModelMetadata, probabilities: Step, signal: Floats) -> NDArray[np.float64]:
    """Return the probabilities of the calls. Those under a floor are 0, which compresses well.

    With `context_samples`, a window's score is that of its mean logit with the nearest windows. A
    call scores high at every offset, whereas a look-alike often does at only one.
    """
    # In float32 a confident score is 1, but the other classes' keep their digits. Dividing by
    # the sum in float64 brings those back.
    shares = probabilities(signal).astype(np.float64)
    calls = shares[:, 1:] / (1 if model.multi_label else shares.sum(axis=1, keepdims=True))
    reach = min(_MOST_NEIGHBOURS, round(model.window_samples / model.step_samples / 8))
    if model.context_samples and len(calls):
        logits = np.log(calls.clip(1e-15) / (1 - calls).clip(1e-15))
        around = runs(np.pad(logits, ((reach, reach), (0, 0)), "edge"), 2 * reach + 1, 1)
        calls = 1 / (1 + np.exp(-around.mean(axis=-1)))
    return np.where(calls >= min(_FLOOR, min(model.detection_thresholds.values()) / 10), calls, 0)
