"""Scores boxes and triplets. Only `metric` imports torch."""
