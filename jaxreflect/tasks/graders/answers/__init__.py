"""Finds the final answer of a reply, and compares it with a gold answer of any kind.

`finding` takes the answer out of a reply. `kinds.read` tells the gold answer's kind, and what it returns accepts a
text only if all of it reads as that kind. `expressions`, and what builds on it, imports SymPy; `finding` does not.
"""
