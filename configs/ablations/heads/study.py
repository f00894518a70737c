# How many heads?
rows = {
    "1": "heads-1.py",
    "2": "heads-2.py",
    "4": "heads-4.py",
    "8": "heads-8.py",
    "16": "heads-16.py",
    "32": "heads-32.py",
}
options = {"model.post_processor": None}  # Plain NMS, so that only the head differs.
