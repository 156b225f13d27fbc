"""Acting on a run that this process does not control."""
