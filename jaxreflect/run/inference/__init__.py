"""Uses a model outside training: for the commands `generate` and `eval`, and for their Python functions."""
