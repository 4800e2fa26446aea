"""Plots, pages and logs for people to look at."""
