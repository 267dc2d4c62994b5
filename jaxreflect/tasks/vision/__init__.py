"""Tasks whose prompts hold images, made from a seed: questions about shapes, and puzzles cut from any pictures."""
