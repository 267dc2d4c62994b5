"""Methods for images and video

These need a model that sees. Nearly every other method takes images too, but these were made for them.

`r` or `R` is a reward, `A` its advantage and `p` the policy.
"""
