"""Rewards that come from the model itself."""
