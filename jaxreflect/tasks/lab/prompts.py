"""The only wording that the lab model knows. A method's prompts are set to these in the config `lab`."""

QUESTIONS = (
    "Take {start} through {words}.",
    "Start with {start}, then apply {words}.",
    "What does {start} become after {words}?",
    "From {start}, do {words}.",
)

# Notes after a question. The reply is a solution.
HINT = "Hint: {hint}"  # Advice, feedback or a reflection.
LABELS = "Mind: {labels}."
SOLUTION = "Solution: {solution}"
ANSWER = "The answer is {answer}."
SELF_CORRECT = "Check your work."  # A solution, <reflection>...</reflection>, and a second solution.

# Turns after an attempt. Feedback, `RIGHT` or `WRONG` may stand before each.
RIGHT, WRONG = "Correct.", "Wrong."
RETRY = "Try again."
REFLECT = "Reflect."  # `RIGHT` or `WRONG`, then advice.
ADVISE = "Advise."  # Advice in <advice>...</advice>.
LOCATE = "Mark the wrong step."  # "Step N is wrong." and advice, or `RIGHT`.
CONCLUDE = "The answer?"  # After some of the steps. The final answer, in its tags.
VERIFY = "Is that right?"  # yes or no.
RECHECK = "Check it and answer again."
DEBATE = "Another says: {solution}\n\n" + RECHECK

# Requests of their own.
WRITE_HINT = "{problem}\n\n" + SOLUTION + "\n\nWrite a hint of level {level}."
PARAPHRASE = "Rephrase: {problem}"
ANNOTATE = "{problem}\n\nSolution: {reference}\n\nThis is {verdict}:\n{segments}\n\nMark it."
