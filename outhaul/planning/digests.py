"""One spelling of a JSON value, and its hash."""

import hashlib
import json

canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode


def digest(value: object) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()
