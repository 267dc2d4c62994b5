"""Brevity methods

These make replies shorter or less repetitive, and try to keep them right.

`r` is the verifier's score, `R` a reward, `L` a reply's length in tokens, `A` its advantage and `p` the policy.
"""
