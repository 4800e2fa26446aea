"""The command that makes a model from verdicts."""
