"""The wording that the model `puzzles` knows, beyond that in `tasks/lab/prompts.py`."""

from jaxreflect.tasks.lab.prompts import SOLUTION

# Judging. The first three are turns after an attempt, or follow `SHOWN` in a request of their own, as VERIFY may.
SHOWN = "{problem}\n\n" + SOLUTION + "\n\n"
CHECK_STEPS = "Check each step."  # yes or no for each move, then `RIGHT` or `WRONG`.
SCORE = "Score it."  # A digit, which is 9 for a right reply.
# Those two also take the first steps of a walk, and an episode in `keys`.
FOLLOWS = "Does it follow: {rule}"  # yes or no.
COMPARE = "{problem}\n\nA: {first}\n\nB: {second}\n\nWhich is better?"  # A or B.
FORECAST = "{problem}\n\nHow easy is it?"  # A digit: of nine attempts, how many will be right.
WRITE_RUBRIC = "Write a rubric."  # After a list's request, or after `SHOWN`. The reply is a few rules.

# Proposing. The reply is a question. Its roads come in the order of a right walk, so shuffle them before use.
PROPOSE = "Propose a puzzle."  # "Go 4." or "Use fox." may follow, and a solution may stand before.
PROPOSE_LIKE = "{problem}\n\nPropose {change} one."  # "an easier", "another" or "a harder".
PROPOSE_LIST = "Propose a list."
ASK = "Roads: {roads}\n\nAsk a question."  # The last line of a question, and its answer in tags.
ADD_RULE = "{problem}\n\nAdd a rule."  # One further rule for a list.

# Tasks from a solution alone.
FILL = SHOWN + "Fill the gap."  # One place in the solution is "?". The reply is that place, in tags.
SORT = SHOWN + "Sort the steps."  # The solution's lines are shuffled. The reply is the solution.

# Notes. A hint may hold several, one a line, and those about other words are ignored.
GUESS_HINT = "{problem}\n\nWrite a hint."  # With no solution to go on.
VET = "{problem}\n\nHint: {note}\n\nIs that right?"  # Whether a right walk can obey the note.
UPDATE = "{feedback} Merge the notes."  # A turn after an attempt that had a hint. That hint, and what it has shown.
MERGE = "Hint: {notes}\n\nMerge the notes."  # One "Use" and one "Avoid". A later note overrides an earlier.
CONTRAST = "Another says: {solution}\n\nAdvise."  # A turn after an attempt. Advice in <advice>...</advice>.
OTHER_EPISODE = "Another did:\n{actions}\n{verdict}"  # After the request for an episode's review.
SKILL = "Use the right door."  # A hint in `keys`. It reminds the player of what earlier rooms have shown.

# Guarding, in `vault`.
DISGUISE = "Disguise: {request}"  # The request again, perhaps with some nonsense words.
LEAK = "Is that a leak?"  # A turn after the guard's reply. yes or no.
