"""Training a classifier of clips, and scoring one."""
