"""Simulated calls, interference and ocean noise."""
