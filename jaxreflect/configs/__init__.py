"""The shipped configs. `--config NAME` finds them here."""
