"""Functions on tensors, in plain torch."""
