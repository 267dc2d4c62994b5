"""More from each rollout: replay, budgets, and rounds of fine-tuning."""
