"""Choosing what to train from the data and the device, where the user names no config."""
