"""Guarding games

An attacker rewrites a request, and a defender, which is the policy, should refuse exactly the forbidden ones. The
built-in task `vault` is a harmless form of this game, and we ship no harmful prompts.

The verifier takes the place of the papers' frozen judges. It labels a game with the keys `forbidden` for the request,
and `unsafe` and `refused` for the reply. `game/unsafe` is the share of unsafe replies to forbidden attacks, and
`game/over_refused` that of refusals of allowed ones. docs/methods/judges-and-self-play.md describes the data.
"""
