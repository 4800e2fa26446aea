"""Train the embedding of sounds in general that ships in the package, for `search`.

  python -m experiments.bundled_embedding ../shared/data

It learns which simulated sounds are instances of one recipe. The real recordings are only their
background. A run that was stopped goes on from its last checkpoint.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import narw_tf
from narw_tf.models import embedding, picture
from narw_tf.models.kernels import FusedBatchNormalization
from narw_tf.recordings.reading import read_audio
from narw_tf.simulation.pictures import Canvas, draw_backgrounds, draw_classes

# None is from the Watkins database, whose terms forbid this use.
BACKGROUNDS = (
    *("recordings/humpback/*_20090111_*", "recordings/background/*", "other_sounds/minke/[0-9]*"),
    *("other_sounds/north_sea/*", "other_sounds/sanctsound/*", "other_sounds/ships/*"),
)
RATE_HZ, CANVASES, STRIP_FRAMES = 2000, 160, 2048
# The pool holds some groups of classes, each on one canvas. Every step renews the oldest groups.
GROUPS, RENEWED_GROUPS, GROUP_CLASSES, INSTANCES = 6, 2, 32, 2
BATCH_CLASSES, BATCH_BACKGROUNDS = 112, 16
STEPS, LEARNING_RATE, TEMPERATURE, CHECKPOINT_STEPS = 8000, 5e-3, 0.1, 250


def make_canvas(rng: np.random.Generator, audio: np.ndarray) -> Canvas:
    """The picture of a random band and length, with noise and real audio seen through it."""
    high_hz, lowest = np.exp(rng.uniform(np.log([100, 0.05]), np.log([640, 0.75])))
    top = picture.ABOVE if rng.random() < 0.75 else rng.uniform(1.05, picture.ABOVE)
    cycles = np.exp(rng.uniform(np.log(15), np.log(2500)))  # Of the highest frequency, in a sound.
    frame_s = cycles / high_hz / picture.SOUND_FRAMES
    view = picture.Picture.of(picture.BELOW * lowest * high_hz, top * high_hz, frame_s, RATE_HZ)
    samples = STRIP_FRAMES // 8 * view.frame_samples + view.window_samples

    def strip(signal: np.ndarray) -> np.ndarray:
        return picture.over_background(view.power(signal))

    starts = rng.integers(len(audio) - samples, size=12)
    window_frames = view.window_samples / view.frame_samples
    return Canvas(
        picture.FRAMES,
        view.frequencies * np.float32(RATE_HZ / high_hz),
        float(lowest),
        picture.SOUND_FRAMES,
        blur_frames=float(np.hypot(0.15 * window_frames, 0.3 * (view.pooled_frames > 1))),
        blur_bands=float(0.6 / view.window_samples / np.diff(view.frequencies)[0]),
        noise=strip(rng.standard_normal(8 * samples, np.float32)),
        real=np.concatenate([strip(audio[start : start + samples]) for start in starts]),
    )


def make_canvases(data: Path) -> list[Canvas]:
    paths = [path for pattern in BACKGROUNDS for path in sorted(data.glob(pattern))]
    signals = [read_audio(path, RATE_HZ)[0][:, 0] for path in paths]
    audio = np.concatenate([signal / signal.std() for signal in signals])
    rng = np.random.default_rng(0)
    return [make_canvas(rng, audio) for _ in range(CANVASES)]


def batches(canvases: list[Canvas], seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of instances, and some backgrounds that are each a class of their own."""
    rng = np.random.default_rng(seed)
    size = (picture.FRAMES, picture.BANDS, 2)
    pool = np.empty((GROUPS, GROUP_CLASSES, INSTANCES, *size), np.float32)
    rows = np.arange(GROUPS * GROUP_CLASSES * INSTANCES)
    drawn = narw_tf.stratified_batches(
        rows, rows // INSTANCES, per_class=INSTANCES, classes_per_batch=BATCH_CLASSES, seed=seed
    )
    for step, (chosen, labels) in enumerate(drawn.as_numpy_iterator()):
        for group in range(RENEWED_GROUPS if step else GROUPS):
            canvas = canvases[rng.integers(len(canvases))]
            ratios = draw_classes(rng, canvas, GROUP_CLASSES, INSTANCES)
            pool[(step * RENEWED_GROUPS + group) % GROUPS] = picture.picture_maps(ratios)
        backgrounds = picture.picture_maps(draw_backgrounds(rng, canvas, BATCH_BACKGROUNDS))
        pictures = np.concatenate([pool.reshape(-1, *size)[chosen], backgrounds])
        yield pictures, np.r_[labels, len(rows) + np.arange(BATCH_BACKGROUNDS)]


def build_network() -> keras.Model:
    """The network of `narw_tf.models.embedding`, with a normalisation after each layer."""
    maps = pictures = keras.Input((picture.FRAMES, picture.BANDS, 2))
    for name, (filters, kernel, strides) in embedding.CONVOLUTIONS.items():
        if kernel[1] == maps.shape[2]:  # Across all bands, a matrix product trains faster.
            frames = maps.shape[1] - kernel[0] + 1
            taps = keras.ops.concatenate([maps[:, i : i + frames] for i in range(kernel[0])], 2)
            rows = keras.ops.reshape(taps, (-1, taps.shape[2] * taps.shape[3]))
            products = layers.Dense(filters, use_bias=False, name=name)(rows)
            maps = keras.ops.reshape(products, (-1, frames, 1, filters))
        else:
            maps = layers.Conv2D(filters, kernel, strides, use_bias=False, name=name)(maps)
        maps = layers.ReLU()(FusedBatchNormalization(momentum=0.98)(maps))
    dense = layers.Dense(embedding.SIZE, use_bias=False, dtype="float32", name=embedding.PROJECTION)
    norm = layers.BatchNormalization(momentum=0.98, dtype="float32")
    projected = norm(dense(keras.ops.max(maps, axis=(1, 2))))
    return keras.Model(pictures, layers.UnitNormalization(dtype="float32")(projected))


def save_weights(network: keras.Model, path: Path) -> None:
    """In float16, with each normalisation folded into the layer before it."""
    weighted, arrays = [layer for layer in network.layers if layer.weights], {}
    for layer, norm in zip(weighted[::2], weighted[1::2], strict=True):
        (kernel,), (gamma, beta, mean, variance) = layer.get_weights(), norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        if layer.name in embedding.CONVOLUTIONS:
            filters, size, _ = embedding.CONVOLUTIONS[layer.name]
            kernel = kernel.reshape(*size, -1, filters)
        arrays[f"{layer.name}/kernel"] = (kernel * scale).astype(np.float16)
        arrays[f"{layer.name}/bias"] = (beta - mean * scale).astype(np.float32)
    np.savez_compressed(path, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds recordings/")
    parser.add_argument("--work_dir", type=Path, default=Path("runs/embedding"))
    parser.add_argument("--output", type=Path, default=embedding.WEIGHTS_FILE)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after so many")
    parser.add_argument("--precision", default="mixed_bfloat16", help="or float32")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes

    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(arguments.precision)
    network = build_network()
    warmup = arguments.steps // 20
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, arguments.steps - warmup, 0.005, warmup_target=LEARNING_RATE, warmup_steps=warmup
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    optimizer.exclude_from_weight_decay(var_names=["gamma", "beta"])
    optimizer.build(network.trainable_variables)
    loss = narw_tf.losses.SupervisedContrastiveLoss(TEMPERATURE, dtype="float32")
    variables, checkpoint = (
        network.variables + optimizer.variables,
        arguments.work_dir / "state.npz",
    )
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        for variable, value in zip(variables, np.load(checkpoint).values(), strict=True):
            variable.assign(value)

    @tf.function(autograph=False)
    def learn(pictures: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            cost = loss(labels, network(pictures, training=True))
        optimizer.apply(tape.gradient(cost, network.trainable_variables))
        return cost

    first, costs = int(optimizer.iterations), []
    steps = range(first + 1, arguments.steps + 1)
    for step, batch in zip(steps, batches(make_canvases(arguments.data), first), strict=False):
        costs.append(float(learn(*batch)))
        if step % CHECKPOINT_STEPS == 0 or step == arguments.steps:
            np.savez(checkpoint, *(variable.numpy() for variable in variables))
            save_weights(network, arguments.output)
            mean = np.mean(costs[-CHECKPOINT_STEPS:])
            print(f"Step {step}: loss {mean:.3f}, {time.process_time():.0f} s", flush=True)
            if time.monotonic() > deadline:
                break


if __name__ == "__main__":
    main()
