"""Scanning long recordings: from files to scores, to peaks, to tables."""
