"""Gives a video's objects and triplets an identity over time. It never looks ahead, and needs no torch."""
