"""Scoring a model on clips, or any tool's detections against annotated calls."""
