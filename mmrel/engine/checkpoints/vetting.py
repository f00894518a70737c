from mmrel.engine.checkpoints.validation import validate_stored_config as vetted  # noqa: F401  FORMER NAMES
