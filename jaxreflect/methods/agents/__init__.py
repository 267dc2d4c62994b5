"""Methods for episodes

Most of these train on episodes of several turns in an environment.

`r` is a turn's reward, `A` its advantage and `p` the policy. The loss is GRPO's, on the tokens that the model wrote.
"""
