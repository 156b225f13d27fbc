"""The supervisor that runs on each machine.

It is copied there as a zipapp, so it uses Python 3.8, the standard library and `outhaul.records` only.
"""
