"""Methods for episodes of several turns."""
