import numpy as np
import pytest
import tensorflow as tf

from narw_tf import stratified_batches
from narw_tf.clips.batches import index_batches

LABELS = np.random.default_rng(0).permutation([0] * 50 + [1] * 7 + [2] * 1)


def take(count, counts, **options):
    return np.stack(list(index_batches(LABELS, counts, **options).take(count).as_numpy_iterator()))


@pytest.mark.parametrize("counts", [{0: 4, 1: 4}, {0: 1, 1: 9}, {1: 8}, {0: 3, 1: 3, 2: 3}])
def test_every_batch_has_exact_counts(counts):
    for batch in take(20, counts, seed=0):
        assert dict(zip(*np.unique(LABELS[batch], return_counts=True), strict=True)) == counts


def test_a_class_is_used_up_before_it_repeats_in_a_new_order():
    first, second = take(20, {0: 5}, seed=0).reshape(2, 50)
    assert sorted(first) == sorted(second) == np.flatnonzero(LABELS == 0).tolist()
    assert first.tolist() != second.tolist()


def test_a_batch_depends_only_on_the_seed_and_its_number():
    whole = take(30, {0: 4, 1: 4}, seed=3)
    np.testing.assert_array_equal(take(13, {0: 4, 1: 4}, seed=3, first_batch=17), whole[17:])
    assert not np.array_equal(take(30, {0: 4, 1: 4}, seed=4), whole)


def as_arrays(y):
    return {"row": np.arange(len(y))}, y


def as_dataset(y):
    return (tf.data.Dataset.from_tensor_slices(as_arrays(y)),)


@pytest.mark.parametrize("given", [as_arrays, as_dataset])
@pytest.mark.parametrize("y", [LABELS * 10, 10.0 * LABELS[:, None]])
@pytest.mark.parametrize(
    ("per_class", "expected"), [(2, [0, 0, 10, 10, 20, 20]), ({20: 1, 0: 3}, [0, 0, 0, 20])]
)
def test_anyones_examples_stay_with_their_labels(given, y, per_class, expected):
    def rows(seed):
        batches = stratified_batches(*given(y), per_class=per_class, seed=seed).take(30)
        for x, labels in batches.as_numpy_iterator():
            assert labels.ravel().tolist() == y[x["row"]].ravel().tolist() == expected
            yield from x["row"].tolist()

    drawn = list(rows(1))
    assert drawn == list(rows(1)) != list(rows(2))
    assert set(drawn) >= set(np.flatnonzero(LABELS == 0))


@pytest.mark.parametrize(
    ("inputs", "per_class", "message"),
    [
        ((LABELS, np.eye(3)[LABELS]), 2, r"`y` must.*\(58, 3\)"),
        ((LABELS, LABELS / 2), 2, "`y` must hold whole-number"),
        ((LABELS[1:], LABELS), 2, r"`x` must have one row per label \(58\)"),
        ((LABELS, LABELS), {5: 1}, r"`per_class` must have keys among the labels \[0, 1, 2\]"),
        ((LABELS, LABELS), 0, "per_class=0"),
        ((as_dataset(LABELS)[0].batch(4),), 2, "unbatch"),
        ((as_dataset(LABELS)[0].repeat(),), 2, "finite"),
    ],
)
def test_what_could_never_fill_a_batch_is_refused(inputs, per_class, message):
    with pytest.raises(ValueError, match=message):
        stratified_batches(*inputs, per_class=per_class)


@pytest.mark.parametrize(
    "inputs",
    [
        ([LABELS, LABELS[:, None]], LABELS),
        ({"a": LABELS.tolist()}, LABELS.tolist()),
        (LABELS[:, None].tolist(), LABELS),
        (
            tf.data.Dataset.from_tensor_slices(LABELS).map(
                lambda y: (y, tf.numpy_function(np.copy, [y], tf.int64))
            ),
        ),
    ],
)
def test_ordinary_forms_of_input(inputs):
    for values in tf.nest.flatten(next(iter(stratified_batches(*inputs, per_class=1)))):
        assert values.numpy().ravel().tolist() == [0, 1, 2]
