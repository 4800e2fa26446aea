"""tf.data batches with an exact count of every class."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from narw_tf import arguments


def stratified_batches(
    x: Any,
    y: ArrayLike | None = None,
    *,
    per_class: int | Mapping[int, int],
    seed: int = 0,
    shuffle_buffer: int = 10_000,
    classes_per_batch: int | None = None,
) -> tf.data.Dataset:
    """Endless `(x, y)` batches with an exact count of every class, for `model.fit`.

    Each class is drawn without replacement, and reshuffled when it runs out. The batches never
    end, so give `fit` its `steps_per_epoch`. They feed any Keras backend.

    Args:
        x: An array, or a list, tuple or dict of arrays, with one row per example. Or else a finite,
            unbatched `tf.data.Dataset` of `(x, y)` or `(x, y, sample_weight)`. A dataset is read
            once to find its classes and then once per pass of each, so cache a costly one.
        y: Whole-number labels of shape `(n,)` or `(n, 1)`. Left out for a dataset.
        per_class: Examples of each class in a batch, or a count by label. Labels that a mapping
            leaves out are not drawn.
        seed: The same seed gives the same batches.
        shuffle_buffer: For a dataset, how many examples of each class are shuffled at a time.
        classes_per_batch: For arrays with many classes, how many of them each batch draws at
            random. An example then comes twice in a batch only if its class is too small.

    Example:
        >>> x, y = np.zeros((100, 8)), np.array([0] * 97 + [1] * 3)
        >>> features, labels = next(iter(stratified_batches(x, y, per_class=2)))
        >>> labels.numpy().tolist()
        [0, 0, 1, 1]
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"`seed` must be an integer, 0 or more. Received: seed={seed!r}")
    if isinstance(x, tf.data.Dataset):
        if classes_per_batch is not None:
            raise ValueError("`classes_per_batch` needs arrays. Received: a dataset as `x`")
        if y is not None:
            raise ValueError(f"`y` must be None when `x` is a dataset. Received: y={type(y)}")
        return _dataset_batches(x, per_class, seed, shuffle_buffer)
    y = np.asarray(y)
    labels = _whole_labels(y)
    x = _as_arrays(x)
    for array in tf.nest.flatten(x):
        if array.shape[:1] != labels.shape:
            raise ValueError(
                f"`x` must have one row per label ({len(labels)}). Received: x.shape={array.shape}"
            )
    counts = _counts(per_class, labels)
    if classes_per_batch is None:
        return gathered(index_batches(labels, counts, seed=seed), (x, y))
    drawn = arguments.positive_integer("classes_per_batch", classes_per_batch)
    if drawn > len(counts) or len(set(counts.values())) > 1:
        raise ValueError(
            f"`classes_per_batch` must be at most {len(counts)}, with one `per_class` for all. "
            f"Received: classes_per_batch={drawn}, per_class={per_class}"
        )
    return gathered(batches_of_some_classes(labels, counts, drawn, seed=seed), (x, y))


def index_batches(
    labels: NDArray[np.integer], counts: Mapping[int, int], *, seed: int, first_batch: int = 0
) -> tf.data.Dataset:
    """Endless batches of indices into `labels`, with `counts[label]` of each class.

    Each class is drawn without replacement and reshuffled when it runs out. Batch i depends only
    on the seed and i, so `first_batch` resumes a run exactly.
    """
    per_class = [
        _passes(np.flatnonzero(labels == label), (seed, stream), first_batch * count)
        for stream, (label, count) in enumerate(counts.items())
    ]
    return _interleaved(per_class, counts)


def batches_of_some_classes(
    labels: NDArray[np.integer],
    counts: Mapping[int, int],
    classes: int,
    *,
    seed: int,
    first_batch: int = 0,
) -> tf.data.Dataset:
    """Like `index_batches`, but each batch draws only so many `classes`, of equal `counts`."""
    members, count = [np.flatnonzero(labels == label) for label in counts], min(counts.values())

    def draw(batch: int) -> NDArray[np.int64]:
        rng = np.random.default_rng([seed, batch])
        chosen = rng.choice(len(members), classes, replace=False)
        return np.concatenate([np.resize(rng.permutation(members[c]), count) for c in chosen])

    def indices(batch: tf.Tensor) -> tf.Tensor:
        drawn = tf.numpy_function(draw, [batch], tf.int64, stateful=False)
        return tf.ensure_shape(drawn, [classes * count])

    return tf.data.Dataset.counter(first_batch).map(indices)


def gathered(indices: tf.data.Dataset, arrays: Any) -> tf.data.Dataset:
    """Replace batches of indices by those rows of a nest of arrays, prefetched."""
    tensors = tf.nest.map_structure(tf.convert_to_tensor, arrays)
    return indices.map(
        lambda rows: tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)
    ).prefetch(2)


def transformed(
    batches: tf.data.Dataset, transform: Callable[..., NDArray[np.floating]], first_step: int
) -> tf.data.Dataset:
    """Replace each batch's waveforms by `transform(step, waveforms, labels)`, a pure function."""

    def apply(step: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        new = tf.numpy_function(transform, [step, *batch[:2]], tf.float32, stateful=False)
        return tf.ensure_shape(new, batch[0].shape), *batch[1:]

    return batches.enumerate(first_step).map(apply).prefetch(2)


def with_targets(
    batches: tf.data.Dataset, augment: Callable[..., Any] | None, first_step: int
) -> tf.data.Dataset:
    """From batches of `(waveforms, labels, targets)` to `(waveforms, targets)`, by `augment`."""

    def apply(step: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        old = new = batch[0], batch[2]
        if augment:
            new = tf.numpy_function(augment, [step, *batch], [tf.float32] * 2, stateful=False)
        return tuple(tf.ensure_shape(a, b.shape) for a, b in zip(new, old, strict=True))

    return batches.enumerate(first_step).map(apply).prefetch(2)


def without_autotuning(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Closing an iterator waits for the tuner's thread, which can sleep as long as it has run."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)


def _passes(members: NDArray[np.integer], seed: tuple[int, int], start: int) -> tf.data.Dataset:
    """One shuffled pass over `members` after another, from position `start`."""
    key = tf.constant(np.random.SeedSequence(seed).generate_state(2), tf.int64)

    def one_pass(number: tf.Tensor) -> tf.data.Dataset:
        pass_key = tf.random.experimental.stateless_fold_in(key, number)
        order = tf.random.experimental.stateless_shuffle(members, pass_key)
        return tf.data.Dataset.from_tensor_slices(order)

    first_pass, offset = divmod(start, len(members))
    return tf.data.Dataset.counter(first_pass).flat_map(one_pass).skip(offset)


def _interleaved(per_class: list[tf.data.Dataset], counts: Mapping[int, int]) -> tf.data.Dataset:
    pattern = np.repeat(np.arange(len(counts), dtype=np.int64), list(counts.values()))
    choices = tf.data.Dataset.from_tensor_slices(pattern).repeat()
    interleaved = tf.data.Dataset.choose_from_datasets(per_class, choices)
    return interleaved.batch(len(pattern), drop_remainder=True)


def _dataset_batches(
    examples: tf.data.Dataset, per_class: int | Mapping[int, int], seed: int, shuffle_buffer: int
) -> tf.data.Dataset:
    spec = examples.element_spec
    is_example = isinstance(spec, tuple) and len(spec) in (2, 3)
    if not (is_example and (spec[1].shape.rank is None or spec[1].shape in ((), (1,)))):
        raise ValueError(
            "`x` must yield single examples as (x, y) or (x, y, sample_weight), with y of shape "
            f"() or (1,); unbatch it first. Received: x.element_spec={spec}"
        )
    if examples.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("`x` must be a finite dataset. Received: one that repeats for ever")
    label_batches = examples.map(lambda *example: example[1]).batch(4096).as_numpy_iterator()
    counts = _counts(per_class, _whole_labels(np.concatenate(list(label_batches) or [[]])))
    buffer = arguments.positive_integer("shuffle_buffer", shuffle_buffer)

    def of_class(label: int) -> tf.data.Dataset:
        members = examples.filter(lambda *one: tf.reshape(tf.cast(one[1], tf.int64), []) == label)
        return members.shuffle(buffer, seed).repeat()

    return _interleaved([of_class(label) for label in counts], counts).prefetch(2)


def _as_arrays(x: Any) -> Any:
    if isinstance(x, Mapping):
        return {name: np.asarray(values) for name, values in x.items()}
    # A list of arrays is Keras's form for several inputs; a list of lists is one array.
    if isinstance(x, tuple) or (isinstance(x, list) and all(getattr(v, "ndim", 0) for v in x)):
        return tuple(np.asarray(values) for values in x)
    return np.asarray(x)


def _whole_labels(y: np.ndarray) -> NDArray[np.int64]:
    is_column = y.size > 0 and y.shape in ((y.size,), (y.size, 1))
    if not (is_column and y.dtype.kind in "biuf" and np.array_equal(y, np.round(y))):
        raise ValueError(
            "`y` must hold whole-number labels, with shape (n,) or (n, 1). "
            f"Received: y.shape={y.shape}, y.dtype={y.dtype}, starting {y.ravel()[:3].tolist()}"
        )
    return y.ravel().astype(np.int64)


def _counts(per_class: int | Mapping[int, int], labels: NDArray[np.int64]) -> dict[int, int]:
    classes = np.unique(labels).tolist()
    if not isinstance(per_class, Mapping):
        return dict.fromkeys(classes, arguments.positive_integer("per_class", per_class))
    if not per_class or not set(per_class) <= set(classes):
        raise ValueError(
            f"`per_class` must have keys among the labels {classes}. "
            f"Received: per_class={per_class}"
        )
    return {
        int(label): arguments.positive_integer(f"per_class[{label}]", count)
        for label, count in sorted(per_class.items())
    }
