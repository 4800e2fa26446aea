"""Clip sets, their splits, and batches."""
