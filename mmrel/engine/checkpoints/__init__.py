"""Opening and writing trained models."""
