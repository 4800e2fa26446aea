"""Metric-learning losses and miners for any Keras backend."""

from narw_tf.losses.arcface import ArcFaceLoss
from narw_tf.losses.distances import pairwise_distances
from narw_tf.losses.mining import mine_hard, mine_semi_hard
from narw_tf.losses.multi_similarity import MultiSimilarityLoss
from narw_tf.losses.pairs import ContrastiveLoss, PositivePairLoss
from narw_tf.losses.quintuplets import TripleHeaderHingeLoss, mine_quintuplets
from narw_tf.losses.supervised_contrastive import SupervisedContrastiveLoss
from narw_tf.losses.triplets import TripletHardLoss, TripletPairLoss, TripletSemiHardLoss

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
