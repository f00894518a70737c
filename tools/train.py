"""`mmrel train`, under the name that mmdet's users and launchers know."""

import sys

from mmrel.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
