"""Input past these is refused. docs/data.md lists them."""

MAX_PIXELS = 300_000_000  # The largest phone sensors have 200 million.
MAX_BOXES = 50_000  # In an image. Crowd-counting sets reach 20,000.
MAX_PAIRED_BOXES = 1_000  # In an image whose boxes are related to each other: a million pairs.
