"""One live run: its controller, its machines and their queues of work. The tasks do that work."""
