# How many modules after each of the two layers?
_base_ = "../../_base_/head_study.py"

rows = {
    "1, 0": "modules-1-0.py",
    "0, 1": "modules-0-1.py",
    "1, 1": "modules-1-1.py",
    "2, 2": "modules-2-2.py",
    "4, 4": "modules-4-4.py",
}
