"""Methods for images and video

These need a model that sees. Every other method takes images too, and these are the ones that were made for them.

`r` or `R` is a reward, `A` its advantage and `p` the policy.
"""
