"""`detector evaluate`, from a checkout."""

import sys

from detector.commands.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
