"""The bundled embedding of sounds in general, in NumPy. `general.py` has it as Keras layers.

It has two parts, which make different mistakes. A network, trained on simulated sounds, knows how
one call may differ from the next. A coarse outline of the picture makes the cosine of two
embeddings also a spectrogram correlation.
"""

from functools import cache
from pathlib import Path

import numpy as np

from narw_tf.models.convolution import Floats, Step, convolution, runs
from narw_tf.models.metadata import SavedLayer
from narw_tf.models.picture import BANDS, FRAMES, Picture

WEIGHTS_FILE = Path(__file__).with_name("embedding.npz")
# The filters, the kernel and the strides of each convolution, in (frames, bands).
CONVOLUTIONS = {
    "general0_conv": (16, (3, 5), (1, 2)),
    "general1_conv": (32, (3, 3), (1, 2)),
    "general2_conv": (48, (3, 3), (2, 1)),
    "general3_conv": (64, (3, 3), (1, 2)),
    "general4_conv": (64, (3, 3), (1, 1)),
    "general5_conv": (256, (3, 5), (1, 1)),
}
POOLED_FRAMES = 7
PROJECTION, SIZE = "general_projection", 128
OUTLINE_CELL, OUTLINE_SHAPE = (2, 4), (12, 20)  # In (frames, bands).
OUTLINE_MARGIN = (FRAMES // OUTLINE_CELL[0] - OUTLINE_SHAPE[0]) // 2  # In cells, on either side.
OUTLINE_LENGTH = 0.8  # The network's part has a length of 1.

_OUT_OF_BAND_WEIGHT = 0.5


def general_layers(
    picture: Picture, band_hz: tuple[float, float], rate_hz: int
) -> list[SavedLayer]:
    """The layers from waveforms to the embedding, for a sound in a band."""
    hz = picture.frequencies * rate_hz
    in_band = np.where((hz >= band_hz[0]) & (hz <= band_hz[1]), 1, _OUT_OF_BAND_WEIGHT)
    band_weights = in_band.reshape(OUTLINE_SHAPE[1], -1).mean(axis=1).astype(np.float32)
    front_end = {**picture._asdict(), "band_hz": list(band_hz)}
    return [
        SavedLayer(
            "waveforms", [], "InputLayer", {"batch_shape": [None, picture.clip_samples]}, []
        ),
        SavedLayer("picture", ["waveforms"], "RelativePicture", front_end, []),
        SavedLayer("general", ["picture"], "SoundEmbedding", {}, [*_weights(), band_weights]),
        SavedLayer("embedding", ["general"], "Flatten", {}, []),
    ]


def embedding_step(layer: SavedLayer) -> Step:
    """The arithmetic of `SoundEmbedding`, for the pictures that begin at every second frame."""
    *network, projection, offset, band_weights = layer.weights
    strides = [strides for _, _, strides in CONVOLUTIONS.values()]
    convolutions = list(map(convolution, network[::2], network[1::2], strides))

    def apply(maps: Floats) -> Floats:
        outlines = _outlines(maps[..., 0], band_weights)
        for convolve in convolutions:
            maps = convolve(maps)
            maps.clip(0, np.inf, out=maps)
        strongest = maps[: len(outlines), 0].copy()
        for frame in range(1, POOLED_FRAMES):
            np.maximum(strongest, maps[frame:][: len(outlines), 0], out=strongest)
        return np.hstack([unit_length(strongest @ projection + offset), outlines])

    return apply


def unit_length(rows: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.asarray(rows / np.maximum(lengths, 1e-12))


def _outlines(compressed: Floats, band_weights: Floats) -> Floats:
    """Each picture's levels in coarse cells, less their mean, and weighted by band."""
    (cell_frames, cell_bands), (rows, _) = OUTLINE_CELL, OUTLINE_SHAPE
    levels = np.expm1(compressed[: len(compressed) // cell_frames * cell_frames])
    pooling = np.tile(np.repeat(np.diag(band_weights), cell_bands, axis=0), (cell_frames, 1))
    cells = levels.reshape(-1, cell_frames * BANDS) @ pooling
    inner = cells[OUTLINE_MARGIN:-OUTLINE_MARGIN]
    outlines = runs(inner.ravel(), rows * len(band_weights), len(band_weights)).copy()
    flat = unit_length(np.tile(band_weights, (1, rows)))
    outlines -= (outlines @ flat.T) * flat
    lengths = np.sqrt(np.einsum("ij,ij->i", outlines, outlines))[:, None]
    # The floor keeps rounding errors in digital silence from becoming an outline.
    return np.asarray(outlines * (OUTLINE_LENGTH / np.maximum(lengths, 1)))


@cache
def _weights() -> list[Floats]:
    with np.load(WEIGHTS_FILE) as stored:
        names = [f"{n}/{kind}" for n in [*CONVOLUTIONS, PROJECTION] for kind in ("kernel", "bias")]
        return [stored[name].astype(np.float32) for name in names]
