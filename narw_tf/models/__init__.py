"""Backbones, their weights, and the saved classifier."""
