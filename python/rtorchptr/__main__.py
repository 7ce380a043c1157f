"""`python -m rtorchptr`."""

import sys

from rtorchptr_command import main

if __name__ == "__main__":
    sys.exit(main())
