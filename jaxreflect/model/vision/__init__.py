"""The vision tower of SmolVLM, Qwen2.5-VL and Qwen3-VL, and what makes an image into its input and into tokens."""
