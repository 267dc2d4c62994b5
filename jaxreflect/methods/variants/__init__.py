"""Variants of the policy gradient. Nearly all are presets of GRPO's options."""
