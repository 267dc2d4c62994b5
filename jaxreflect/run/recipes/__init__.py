"""Recipes for TRL's GRPOTrainer, translated into config keys."""
