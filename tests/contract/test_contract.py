"""What every public loss, miner and layer promises, on whichever backend Keras is using."""

import doctest
import inspect

import keras
import numpy as np
import pytest

import narw_tf
from narw_tf import layers, losses

RNG = np.random.default_rng(0)
LABELS = np.arange(12) % 3
POINTS = RNG.normal(size=(12, 4)).astype("float32")
QUINTUPLETS = RNG.normal(size=(12, 5, 4)).astype("float32")

# Every argument differs from its default, so that a config which drops one is noticed.
LOSSES = [
    (losses.ContrastiveLoss(3.0, "squared-L2"), POINTS),
    (losses.PositivePairLoss(anchor_classes=[1, 2], distance_metric="angular"), POINTS),
    (losses.TripletSemiHardLoss(0.7, "angular", anchor_classes=[1, 2]), POINTS),
    (losses.TripletHardLoss(0.7, True, "squared-L2", anchor_classes=[1, 2]), POINTS),
    (
        losses.TripletPairLoss(
            0.7, "angular", pair_weight=0.3, anchor_classes=[1], pair_classes=[2]
        ),
        POINTS,
    ),
    (losses.TripleHeaderHingeLoss((0.1, 0.2, 0.3)), QUINTUPLETS),
    (losses.SupervisedContrastiveLoss(0.3), POINTS),
    (losses.MultiSimilarityLoss(3.0, 20.0, 0.4), POINTS),
    (losses.ArcFaceLoss(0.3, 8.0), np.tanh(POINTS)),
]
LAYERS = {
    layers.ArcFaceHead: (
        lambda: layers.ArcFaceHead(3, keras.initializers.RandomNormal(seed=0)),
        POINTS,
    ),
    layers.Spectrogram: (lambda: layers.Spectrogram(16, 5), RNG.normal(size=(12, 43))),
    layers.Standardize: (layers.Standardize, QUINTUPLETS),
    layers.NearestNeighbours: (
        lambda: layers.NearestNeighbours.from_references(-POINTS, LABELS, k=3),
        POINTS,
    ),
    layers.NearestClusters: (
        lambda: layers.NearestClusters.from_references(-POINTS, LABELS, k=2),
        POINTS,
    ),
}
PUBLIC = [getattr(module, name) for module in (losses, layers) for name in module.__all__]

every_loss = pytest.mark.parametrize(("loss", "outputs"), LOSSES, ids=[x.name for x, _ in LOSSES])
every_layer = pytest.mark.parametrize(
    ("make", "inputs"), LAYERS.values(), ids=[x.__name__ for x in LAYERS]
)


@pytest.fixture(params=["mixed_float16", "mixed_bfloat16"])
def mixed_precision(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param.removeprefix("mixed_")
    keras.config.set_dtype_policy("float32")


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras", safe_mode=True)


def test_the_suite_covers_every_public_class():
    assert {type(loss) for loss, _ in LOSSES} | set(LAYERS) == set(filter(inspect.isclass, PUBLIC))


@pytest.mark.parametrize(
    "item", [*PUBLIC, narw_tf.cluster_within_classes], ids=lambda x: x.__name__
)
def test_the_docstrings_example_runs(item):
    (example,) = doctest.DocTestFinder(recurse=False).find(item)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@every_loss
def test_loss_config_keeps_every_argument(loss, outputs):
    config = loss.get_config()
    assert set(inspect.signature(type(loss)).parameters) - {"kwargs"} <= set(config)
    assert float(type(loss).from_config(config)(LABELS, outputs)) == float(loss(LABELS, outputs))


@every_loss
@pytest.mark.parametrize("labels", [LABELS[:, None], LABELS * 1.0, LABELS.astype("uint8")[:, None]])
def test_labels_may_be_a_column_or_floats(loss, outputs, labels):
    assert float(loss(labels, outputs)) == float(loss(LABELS, outputs)) > 0


@every_loss
def test_sample_weight_weighs_each_anchor(loss, outputs):
    unreduced = type(loss).from_config({**loss.get_config(), "reduction": "none"})
    values, weights = np.asarray(unreduced(LABELS, outputs)), np.linspace(0.1, 3, 12)
    assert values.shape == (12,)
    for given in (weights, weights[:, None]):
        weighted = float(loss(LABELS, outputs, sample_weight=given))
        assert weighted == pytest.approx(np.mean(values * weights), rel=1e-5)


@every_loss
@pytest.mark.parametrize("labels", [LABELS, LABELS * 0], ids=["three classes", "one class"])
def test_rows_of_weight_zero_change_no_other_row(loss, outputs, labels):
    summed = type(loss).from_config({**loss.get_config(), "reduction": "sum"})
    is_used = np.arange(12) % 4 > 0
    padded, padded_labels = outputs.copy(), labels.copy()
    padded[0], padded[4], padded_labels[8] = np.nan, 50, -1
    expected = float(summed(labels[is_used], outputs[is_used]))
    assert float(summed(padded_labels, padded, is_used * 1.0)) == pytest.approx(expected, rel=1e-4)
    assert float(summed(labels, outputs, sample_weight=0.0)) == 0


def test_the_active_share_is_saved_with_its_model(tmp_path):
    loss = losses.TripletPairLoss(0.05, anchor_classes=[1, 2])
    model = keras.Sequential([keras.Input((4,)), keras.layers.Identity()])
    model.compile("sgd", loss, metrics=[loss.active_share])
    scores = reloaded(model, tmp_path).evaluate(POINTS, LABELS, verbose=0, return_dict=True)
    assert 0 < scores["active_share"] < 1
    assert scores["active_share"] == pytest.approx(float(loss.active_share(LABELS, POINTS)))


@every_loss
@pytest.mark.slow
def test_loss_trains_on_uneven_batches_and_is_saved_with_its_model(loss, outputs, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.03), loss)
    history = model.fit(outputs, LABELS, batch_size=7, epochs=6, shuffle=False, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    loaded = reloaded(model, tmp_path)
    assert loaded.loss.get_config() == loss.get_config()
    expected = float(loss(LABELS, model(outputs)))
    assert loaded.evaluate(outputs, LABELS, verbose=0) == pytest.approx(expected, rel=1e-4)


@every_loss
@pytest.mark.slow
def test_loss_has_finite_gradients_on_identical_embeddings(loss, outputs):
    model = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Dense(3)])
    model.compile("sgd", loss, jit_compile=True)
    model.train_on_batch(np.ones_like(outputs), LABELS)
    assert all(np.isfinite(weights).all() for weights in model.get_weights())


@every_loss
def test_loss_does_not_hide_a_nan(loss, outputs):
    spoilt = outputs.copy()
    spoilt[3, 0] = np.nan
    assert np.isnan(float(loss(LABELS, spoilt)))


@every_loss
def test_loss_is_float32_under_mixed_precision(loss, outputs, mixed_precision):
    half = keras.ops.cast(outputs, mixed_precision)
    value = type(loss).from_config(loss.get_config())(LABELS, half)
    assert keras.ops.dtype(value) == "float32"
    assert float(value) == pytest.approx(float(loss(LABELS, keras.ops.cast(half, "float32"))))


@every_loss
def test_loss_names_a_wrong_shape(loss, outputs):
    with pytest.raises(ValueError, match=r"`y_pred` must have shape \(n, .*Received.*\(12, 2, 2\)"):
        loss(LABELS, POINTS.reshape(12, 2, 2))


@every_layer
def test_layer_takes_any_batch_size_and_is_saved_with_its_model(make, inputs, tmp_path):
    layer = make()
    model = keras.Sequential([keras.Input(inputs.shape[1:]), layer])
    expected = np.asarray(layer(inputs))
    assert model.output_shape == (None, *expected.shape[1:])
    loaded = reloaded(model, tmp_path)
    assert loaded.layers[0].get_config() == layer.get_config()
    np.testing.assert_allclose(
        loaded.predict(inputs, batch_size=11, verbose=0), expected, atol=1e-3
    )


@every_layer
def test_layer_is_float32_under_mixed_precision(make, inputs, mixed_precision):
    half = keras.ops.cast(inputs, mixed_precision)
    outputs = make()(half)
    keras.config.set_dtype_policy("float32")
    assert keras.ops.dtype(outputs) == "float32"
    np.testing.assert_array_equal(outputs, make()(keras.ops.cast(half, "float32")))


@every_layer
def test_layer_names_a_wrong_shape(make, inputs):
    with pytest.raises(ValueError, match=r"must have shape \(batch, .*Received"):
        make()(np.zeros((2, 3, 4, 5)))


@pytest.mark.parametrize(
    "miner", [losses.mine_hard, losses.mine_semi_hard, losses.mine_quintuplets]
)
def test_miner_takes_any_form_of_labels_and_half_precision(miner):
    half = keras.ops.cast(POINTS, "float16")

    def mine(labels, points):
        if miner is losses.mine_quintuplets:
            return miner(points, labels, np.arange(12) % 2)
        return miner(labels, losses.pairwise_distances(points))

    np.testing.assert_array_equal(
        mine(LABELS[:, None] * 1.0, half), mine(LABELS, keras.ops.cast(half, "float32"))
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: losses.TripletHardLoss(margin=-1), "`margin` must be .* 0 or more.*margin=-1"),
        (lambda: losses.ContrastiveLoss(margin="1"), "`margin` must be .*margin='1'"),
        (lambda: losses.TripletHardLoss(1.0, "L2"), "`soft` must be True or False.*'L2'"),
        (lambda: losses.TripletSemiHardLoss(1, "l2"), "`distance_metric`.*squared-L2.*='l2'"),
        (lambda: losses.TripletPairLoss(anchor_classes=1), "`anchor_classes`.*anchor_classes=1"),
        (lambda: losses.TripleHeaderHingeLoss(0.5), "`margins` must be three.*=0.5"),
        (lambda: losses.TripletHardLoss()(np.eye(3)[LABELS], POINTS), r"`y_true`.*\(12, 3\)"),
        (lambda: losses.TripletHardLoss()(LABELS[1:], POINTS), r"`y_true`.*\(12,\).*\(11,\)"),
        (lambda: losses.mine_hard(LABELS, POINTS), r"`distances`.*\(12, 12\).*\(12, 4\)"),
        (lambda: losses.mine_quintuplets(POINTS, LABELS * 0, LABELS), "two or more classes"),
        (lambda: losses.mine_quintuplets(POINTS, LABELS, LABELS, candidates=[12]), "0 to 11"),
        (lambda: layers.NearestClusters.from_references(POINTS, LABELS * 2), r"\[0, 2, 4\]"),
        (lambda: losses.SupervisedContrastiveLoss(0), "`temperature` must be .* above 0.*=0"),
        (lambda: losses.ArcFaceLoss(28.6), "`margin` must be in radians.*margin=28.6"),
        (lambda: layers.Spectrogram()(np.zeros((1, 100))), "at least 256 samples"),
    ],
)
def test_errors_name_the_argument_what_is_allowed_and_what_came(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
