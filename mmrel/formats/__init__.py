"""Annotation files, one module a format, all giving `Annotations`. Nothing here imports torch."""
