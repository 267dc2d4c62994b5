"""Methods in which a model finds and mends its own mistakes, and the stages that they share."""
