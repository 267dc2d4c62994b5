"""`jaxreflect plan`: a run's programs, compiled for a TPU slice from shapes alone."""
