"""The words of the visual tasks. The model `lab-vision` knows no others, so remake it after a change here."""

COLOURS = ("red", "green", "blue", "yellow")
FORMS = ("circle", "square", "triangle")
QUADRANTS = ("top left", "top right", "bottom left", "bottom right")
COUNTS = ("1", "2", "3", "4")

COLOUR = "What colour is the shape? Answer with red, green, blue or yellow."
WHERE = "Where is the shape? Answer with top left, top right, bottom left or bottom right."
COUNT = "How many shapes are there? Answer with a number."
CAPTION = "List the shapes from left to right, each as its colour and its form, with commas between them."

# The self-supervised tasks. Each question ends with one of the first two.
TAGS_ALONE = " Reply with the tags alone."
THINK_FIRST = " First reason in <think></think> tags."
_ANSWER = "in <answer></answer> tags"
_PERCENT = "x and y are whole percentages of the width and the height, from the top left"

PATCHES = (
    "These patches were cut from one picture in a square grid, and shuffled. "
    f"Give their numbers in the picture's reading order, with commas, {_ANSWER}."
)
CLIPS = (
    "These clips were cut from one video, and shuffled. "
    f"Give their numbers in the order of time, with commas, {_ANSWER}."
)

_QUARTERS = "The picture's quarters are numbered 1 to 4 in reading order."
AXES = ("horizontal", "vertical")
ORDER = (
    f"{_QUARTERS} They were shuffled, and one may be blank. "
    f"Give their numbers in the original's reading order, with commas, {_ANSWER}."
)
FLIP = (
    f"{_QUARTERS} One was flipped: horizontal swaps its left and right, and vertical its top and bottom. "
    f"Give its number, a comma and the flip, {_ANSWER}."
)
FILL = f"Which of the four patches fills the black hole in the first picture? Give its number {_ANSWER}."

GROUNDING = (
    "Each frame lasts a second, and follows the time at which it starts. One stretch of the video was altered. "
    f"Give the times at which that starts and ends, with a comma, {_ANSWER}."
)
COUNTING = (
    "Shapes with a black outline were drawn on some frames. "
    f"Give the numbers of circles, squares and triangles in all frames together, with commas, {_ANSWER}."
)

_TRANSFORM = "in <transform></transform> tags."
_DOT = f"Then say where the white dot {{}}, {_ANSWER}: top left, top right, bottom left or bottom right."
_DOT_BEFORE = _DOT.format("was before")
TURNS = ("0", "90", "180", "270")
DIRECTIONS = ("forwards", "backwards")
TURNED = f"The picture was turned clockwise by 0, 90, 180 or 270 degrees. Give that number {_TRANSFORM} {_DOT_BEFORE}"
FLIPPED = (
    "The picture may have been flipped: horizontal swaps its left and right, and vertical its top and bottom. "
    f"Give none, horizontal or vertical {_TRANSFORM} {_DOT_BEFORE}"
)
SWAPPED = f"{_QUARTERS} Two were swapped. Give their numbers, the lower first, with a comma, {_TRANSFORM} {_DOT_BEFORE}"
REVERSED = (
    f"The video plays forwards or backwards. Give that word {_TRANSFORM} {_DOT.format('is when the original begins')}"
)

CLICK = "Click the {} button."
POINT = f" Give the point as x, y {_ANSWER}, where {_PERCENT}."
SHIFT = (
    f"Some actions led from the first screen to the second. Give the first of them {_ANSWER}: "
    f"back, scroll up, scroll down, or click x, y, where {_PERCENT}."
)

# Feedback and hints.
IT_IS_NOT = "It is not {}."
THERE_IS = "There is a {}."
THERE_IS_NO = "There is no {}."
MISSING = "A shape is missing."
