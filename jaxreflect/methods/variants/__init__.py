"""Policy-gradient variants

These change GRPO's advantage or its loss. Most of them are presets of its options.

`x` is a prompt, `y` a response, `a` its final answer, `r` or `R` its reward, `A` its advantage and `p` the policy.
`rho` is `p / p_old` at a sampled token, `l_t` is GRPO's token loss, and `sg` stops the gradient.
"""
