"""Images that cross between the trainer and its workers."""

import pytest
from PIL import Image

from jaxreflect import images
from jaxreflect.environments import Environment, Step
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.environments.tools import Tools
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import GradingConfig, load_verifier


def colours(text):
    return [images.pixels_of(key).getpixel((0, 0)) for key in images.keys_in(text)]


def test_an_environment_reads_the_images_of_its_problem_and_returns_new_ones(tmp_path):
    frame = tmp_path / "frame.png"

    class Brighter(Environment):
        def reset(self, seed, problem):
            self.shown = images.image(problem.images[0].point(lambda value: value + 1))
            return Step(self.shown)

        def step(self, action):
            before = self.shown
            images.pixels_of(images.keys_in(before)[0]).point(lambda value: value + int(action)).save(frame)
            self.shown = images.image(frame)
            frame.unlink()
            return Step(before + self.shown)

    problem = Problem("1", images.image(Image.new("RGB", (4, 4), (11, 22, 33))) + "Brighten it.")
    world = World(EnvConfig(name=Brighter, workers=1), [problem])
    try:
        (opened,) = world.opened([problem])
        world.close()  # The next worker has met none of these images.
        (outcome,) = world.step([opened.opening], ["100"], [0])
    finally:
        world.close()
    assert colours(outcome.position.observation) == [(12, 23, 34), (112, 123, 134)]


def test_a_reward_function_reads_images_and_returns_one_as_feedback(tmp_path):
    def redness(completions, images, **columns):
        import jaxreflect

        shown = [jaxreflect.image(own[0].point(lambda value: 255 - value)) for own in images]
        return {"score": [own[0].getpixel((0, 0))[0] for own in images], "feedback": shown}

    Image.new("RGB", (4, 4), (41, 2, 3)).save(tmp_path / "red.png")
    tag = images.left_in_place("red.png", tmp_path)
    verifier = load_verifier(redness, GradingConfig(workers=1))
    try:
        (verdict,) = verifier([Response(Problem("1", f"{tag}How red?", columns={"images": [tag]}), "Very.")])
    finally:
        verifier.close()
    assert (verdict.score, colours(verdict.feedback)) == (41, [(214, 253, 252)])


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda picture: picture,
        lambda picture: "Here: " + images.image(picture) + " and more.",
        lambda picture: [{"type": "text", "text": "Here:"}, {"type": "image", "image": picture}],
    ],
)
def test_a_tool_may_return_an_image_and_the_limit_on_characters_leaves_it_whole(wrapped):
    def look():
        return wrapped(Image.new("RGB", (4, 4), (5, 6, 7)))

    step = Tools(look, characters=10).step('<tool_call>{"name": "look", "arguments": {}}</tool_call>')
    assert colours(step.observation) == [(5, 6, 7)] and step.observation.endswith(">")
