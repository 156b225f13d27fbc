"""The name by which a running process of version 0.1.0 starts `suspension`."""

import sys

from outhaul.flows.suspension import main

if __name__ == "__main__":
    main(*sys.argv[1:])
