"""The review page, and the verdicts that an analyst gives on it. No TensorFlow."""
