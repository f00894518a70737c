"""`mmrel label`: labels are files on disk, and a model only suggests. Without a model, nothing here imports torch."""
