"""Metric-learning losses and miners for any Keras backend."""

from narw_tf.losses.arcface import ArcFaceLoss
from narw_tf.losses.batch import pairwise_distances
from narw_tf.losses.pairs import (
    ContrastiveLoss,
    MultiSimilarityLoss,
    PositivePairLoss,
    SupervisedContrastiveLoss,
)
from narw_tf.losses.quintuplets import TripleHeaderHingeLoss, mine_quintuplets
from narw_tf.losses.triplets import (
    TripletHardLoss,
    TripletPairLoss,
    TripletSemiHardLoss,
    mine_hard,
    mine_semi_hard,
)

__all__ = [
    "ArcFaceLoss",
    "ContrastiveLoss",
    "MultiSimilarityLoss",
    "PositivePairLoss",
    "SupervisedContrastiveLoss",
    "TripleHeaderHingeLoss",
    "TripletHardLoss",
    "TripletPairLoss",
    "TripletSemiHardLoss",
    "mine_hard",
    "mine_quintuplets",
    "mine_semi_hard",
    "pairwise_distances",
]
