"""The words of the visual tasks. The model `lab-vision` knows no others, so remake it after a change here."""

COLOURS = ("red", "green", "blue", "yellow")
FORMS = ("circle", "square", "triangle")
QUADRANTS = ("top left", "top right", "bottom left", "bottom right")
COUNTS = ("1", "2", "3", "4")

COLOUR = "What colour is the shape? Answer with red, green, blue or yellow."
WHERE = "Where is the shape? Answer with top left, top right, bottom left or bottom right."
COUNT = "How many shapes are there? Answer with a number."
CAPTION = "List the shapes from left to right, each as its colour and its form, with commas between them."

# Feedback and hints.
IT_IS_NOT = "It is not {}."
THERE_IS = "There is a {}."
THERE_IS_NO = "There is no {}."
MISSING = "A shape is missing."
