"""Training clips per second, against the same ResNet-18 in float32 PyTorch.

  python -m experiments.training_speed [--precision=float32]

Both train with Adam and cross-entropy on batches of 32 clips of 2 s. Ours is a real run from
waveforms, timed by its own record of each epoch; PyTorch is handed finished spectrograms. The two
take turns, and the first epoch of each turn is discarded as warm-up. Run it on an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

BATCH_SIZE, STEPS_PER_EPOCH, EPOCHS = 32, 10, 4


def time_ours(precision: str) -> list[dict[str, float]]:
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    import narw_tf

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("noise", "upcall"):
            (folder := Path(scratch, "clips", name)).mkdir(parents=True)
            for index in range(40):
                soundfile.write(folder / f"{index}.wav", rng.normal(0, 0.1, 2000), 1000)
        config = narw_tf.RunConfig(
            data=Path(scratch, "clips"),
            output_dir=Path(scratch, "run"),
            scenario="balanced_scratch",
            precision=precision,
            batch_size=BATCH_SIZE,
            steps=EPOCHS * STEPS_PER_EPOCH,
            steps_per_epoch=STEPS_PER_EPOCH,
        )
        log = EventAccumulator(str(narw_tf.train(config).output_dir / "tensorboard")).Reload()
    rates = [float(make_ndarray(event.tensor_proto)) for event in log.Tensors("train/steps_per_s")]
    return [
        {"clips_per_s": BATCH_SIZE * rate, "input_share": time_input_s(epoch) * rate}
        for epoch, rate in enumerate(rates)
    ]


def time_input_s(epoch: int) -> float:
    """Seconds per batch with nothing to hide behind, start-up included: the longest wait."""
    import narw_tf

    waveforms, labels = np.zeros((1152, 2000), np.float32), np.arange(1152) < 128
    batches = narw_tf.stratified_batches(
        waveforms, labels.astype(int), per_class=BATCH_SIZE // 2, seed=epoch
    )
    start_s = time.perf_counter()
    for _ in batches.take(STEPS_PER_EPOCH):
        pass
    return (time.perf_counter() - start_s) / STEPS_PER_EPOCH


def time_pytorch() -> list[dict[str, float]]:
    import torch
    import transformers

    layout = transformers.ResNetConfig(
        num_channels=1, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
    )
    model = transformers.ResNetForImageClassification(layout).train()
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randn(BATCH_SIZE, 1, 63, 129), torch.arange(BATCH_SIZE) % 2
    epochs = []
    for _ in range(EPOCHS):
        start_s = time.perf_counter()
        for _ in range(STEPS_PER_EPOCH):
            optimizer.zero_grad()
            model(images, labels=labels).loss.backward()
            optimizer.step()
        epochs.append(
            {"clips_per_s": BATCH_SIZE * STEPS_PER_EPOCH / (time.perf_counter() - start_s)}
        )
    return epochs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--side", choices=("ours", "pytorch"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(
            json.dumps(
                time_ours(arguments.precision) if arguments.side == "ours" else time_pytorch()
            )
        )
        return

    # A process each, so that neither library's idle threads slow the other.
    epochs: dict[str, list[dict[str, float]]] = {"ours": [], "pytorch": []}
    for side in list(epochs) * arguments.turns:
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], f"--side={side}"]
        epochs[side] += json.loads(subprocess.check_output(command))[1:]
    ours, pytorch = (statistics.median(e["clips_per_s"] for e in own) for own in epochs.values())
    waiting = statistics.median(epoch["input_share"] for epoch in epochs["ours"])
    print(f"narw_tf {ours:.1f} clips/s, PyTorch {pytorch:.1f} clips/s: {ours / pytorch:.2f} times")
    print(f"Share of a step spent waiting for input, at most: {waiting:.1%}")


if __name__ == "__main__":
    main()
