"""`detector export`, from a checkout."""

import sys

from detector.commands.main import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
