"""Whole histories of a run: the real engine, graph and tasks in a modelled world, on a virtual clock."""
