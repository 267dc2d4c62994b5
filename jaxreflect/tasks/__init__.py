"""Problems and the verifiers that grade replies to them. No JAX here."""
