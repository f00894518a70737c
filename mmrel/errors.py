"""The one exception that is the user's to fix."""


class MMRelError(Exception):
    """A problem with the input. Its message names the file, the cause and the way out, on one line."""
