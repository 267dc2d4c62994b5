"""Judges and rubrics

In these, a language model gives the reward or learns to give it, or a task is made from raw text.

`z` standardises rewards within a group, and the loss is GRPO's. Where a judge gives the reward, `judge/score` is its
mean score from 0 to 1, and `first_accuracy` is the verifier's view of the same replies if it can grade them. A run
warns when the two draw apart. docs/methods/judges-and-self-play.md describes the shared parts.
"""
