"""The same as `isotach train`."""

import sys

from isotach.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
