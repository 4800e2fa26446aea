"""Decoding one open file, resampling, and the spectrogram, without TensorFlow."""
