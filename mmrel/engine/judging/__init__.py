"""Judging learned NMS against NMS and Soft-NMS."""
