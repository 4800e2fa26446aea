"""Moved to `folders.py`."""

from narw_tf.clips.folders import array_clips as array_clips
