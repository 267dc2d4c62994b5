"""Self-play

In these, a model sets the problems, advises another, or plays all seats of a dialogue.

`p` is a problem's pass rate under the current solver, and `z` standardises rewards within a group. The loss is GRPO's
unless an entry says otherwise. docs/methods/judges-and-self-play.md describes the shared parts.
"""
