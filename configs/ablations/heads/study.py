# How many heads?
_base_ = "../../_base_/head_study.py"

rows = {
    "1": "heads-1.py",
    "2": "heads-2.py",
    "4": "heads-4.py",
    "8": "heads-8.py",
    "16": "heads-16.py",
    "32": "heads-32.py",
}
