"""Scores for predictions, without TensorFlow."""
