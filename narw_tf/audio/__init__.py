"""Reading and simulating sound, without TensorFlow."""

SAMPLE_RATE_HZ = 1000
