"""Audio front ends and decision rules for any Keras backend."""

from narw_tf.layers.references import NearestClusters, NearestNeighbours
from narw_tf.layers.spectrogram import Spectrogram, Standardize

__all__ = ["NearestClusters", "NearestNeighbours", "Spectrogram", "Standardize"]
