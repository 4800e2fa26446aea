"""Audio front ends, heads and decision rules for any Keras backend."""

from narw_tf.layers.arcface import ArcFaceHead
from narw_tf.layers.references import NearestClusters, NearestNeighbours
from narw_tf.layers.spectrogram import Spectrogram, Standardize

__all__ = ["ArcFaceHead", "NearestClusters", "NearestNeighbours", "Spectrogram", "Standardize"]
