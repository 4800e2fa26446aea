"""The name by which `embeddings` still knows `ScanAudio`."""

from narw_tf.scan.excerpts import ScanAudio

Locations = ScanAudio
