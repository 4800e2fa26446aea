"""Moved."""

from narw_tf.evaluate.clips import embed as embed
