# Does a one-stage detector gain from relations between the cells of its maps?
rows = {
    "plain": "dense-plain.py",
    "dense neck": "dense-neck.py",
}
