"""Scripted replies in the formats of the model `lab-vision`. They do not look at the images."""

from jaxreflect.tasks.environments import spy
from jaxreflect.tasks.lab.prompts import CONCLUDE, RECHECK
from jaxreflect.tasks.vision import wording


def reply(context, number, group):
    colour = wording.COLOURS[number % 4]
    if context.endswith(spy.ASK_VOTER):
        return (*wording.COUNTS, spy.UNSURE)[number % 5]
    if context.endswith((spy.AS_SPY, spy.AS_CIVILIAN)):
        return colour
    if wording.CAPTION in context:
        adds = context.endswith(RECHECK) and number % 3
        return f"{colour} circle" + f", red {wording.FORMS[number % 3]}" * bool(adds)
    if wording.COLOUR in context:
        searches = number % 3 and "Frame" not in context and not context.endswith(CONCLUDE)
        return f"<search>{number % 4 + 1}</search>" if searches else f"<answer>{colour}</answer>"
    return wording.COUNTS[number // 2 % 4]
