"""Scoring any tool's detections against annotated calls."""
