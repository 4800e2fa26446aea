"""Audio front ends and decision rules for any Keras backend."""

from narw_tf.layers.clusters import NearestClusters
from narw_tf.layers.neighbours import NearestNeighbours
from narw_tf.layers.spectrogram import Spectrogram
from narw_tf.layers.standardize import Standardize

__all__ = ["NearestClusters", "NearestNeighbours", "Spectrogram", "Standardize"]
