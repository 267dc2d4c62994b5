"""A training run: its config, its loop, and what it leaves on disk."""
