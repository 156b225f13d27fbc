"""From a job file to a recorded run: checks, fingerprints, reuse and the dry run."""
