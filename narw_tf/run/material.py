"""Moved."""

from narw_tf.clips.config import ClipsConfig

data_request = ClipsConfig.data_request
