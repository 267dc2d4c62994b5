"""Replay, budget and curriculum methods

These get more from each rollout: by replay, by uneven groups, by rounds of fine-tuning, or by choosing the problems.

`x` is a prompt, `y` a response, `a` its final answer, `r` or `R` its reward, `A` its advantage and `p` the policy.
`rho` is `p / p_old` at a sampled token, `l_t` is GRPO's token loss, and `sg` stops the gradient.
"""
