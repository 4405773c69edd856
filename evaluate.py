"""The same as `isotach evaluate`."""

import sys

from isotach.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
