"""The task `puzzles`, which the models of that name were trained for. A change here outdates them."""
