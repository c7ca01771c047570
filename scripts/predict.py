"""`detector predict`, from a checkout."""

import sys

from detector.commands.main import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
