"""Ablation studies, and the runs that they share."""
