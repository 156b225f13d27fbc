"""The name by which a running process of version 0.1.0 starts `resume_watcher`."""

import sys

from outhaul.flows.resume_watcher import main

if __name__ == "__main__":
    main(*sys.argv[1:])
