"""An analyst's verdicts on detections, and the daily presence that follows. No TensorFlow."""
