"""The built-in tasks that need no library. Each is a fixed list of problems with a train and a test split."""

from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.vision import jigsaw, screens, shapes, spatial_ssrl, video_ssr, viss_r1

# These take options, and make their images from a seed.
VISUAL = {
    task.name: task
    for task in (
        shapes.TASK,
        jigsaw.TASK,
        spatial_ssrl.TASK,
        video_ssr.TASK,
        viss_r1.TASK,
        screens.UI_SHIFT,
        screens.CLICK,
    )
}

# For each tool: ways to ask for it, arguments for training, and arguments held out for the test.
_TOOLS = {
    "phone": (
        ("Ring {} for me.", "Call {}.", "I want to talk to {}.", "Get {} on the line.", "Can you dial {}?"),
        """Alice Ben Carla David Elena Farid Grace Hugo Irene Jack Karen Liam Maria Noah Olivia Peter Quinn Rosa
        Samuel Tina Victor Wendy Xavier Yusuf Zoe Aaron Bianca Chloe Diego Emma Felix Greta Henry Ivan Julia Kenji
        Laura Mateo Nina Oscar Priya Ravi Sarah Tom Ursula Vera Walter Yara Amir Bruno""",
        "Omar Lucy Pablo Hannah Igor Fatima George Keiko Martin Nadia Rachel Simon Teresa Boris Daisy Edward",
    ),
    "weather": (
        (
            "Is it raining in {}?",
            "What is the forecast for {}?",
            "How hot is it in {} today?",
            "Do I need a coat in {}?",
            "Will {} be sunny tomorrow?",
        ),
        """Paris London Tokyo Berlin Madrid Rome Cairo Lima Oslo Dublin Vienna Prague Athens Lisbon Moscow Delhi
        Seoul Sydney Toronto Chicago Boston Denver Miami Dallas Houston Nairobi Lagos Accra Dubai Bangkok Hanoi
        Manila Jakarta Warsaw Zurich Munich Milan Naples Porto Geneva Havana Bogota Quito Perth Osaka Mumbai Tunis
        Riga Ankara Leeds""",
        """Helsinki Seattle Brussels Beijing Glasgow Budapest Montreal Istanbul Santiago Atlanta Hamburg Kyoto
        Dakar Auckland Venice Detroit""",
    ),
    "buy": (
        (
            "Order some {}.",
            "We are out of {}.",
            "Add {} to my basket.",
            "I need more {} from the shop.",
            "Please purchase {}.",
        ),
        """milk bread eggs butter cheese apples bananas flour sugar salt coffee pasta beans onions garlic tomatoes
        potatoes carrots lemons oranges grapes yogurt honey jam cereal juice soap shampoo batteries candles napkins
        towels socks pencils stamps tissues spinach lettuce chicken bacon tuna olives vinegar mustard biscuits
        almonds peaches noodles sponges matches""",
        """pepper cherries mushrooms toothpaste chocolate cabbage salmon walnuts envelopes ketchup celery lentils
        detergent crackers plums ginger""",
    ),
}


def requests(split: str) -> list[Problem]:
    """Everyday requests, to be answered with a call such as `phone(Omar)`."""
    pairs = [
        (phrasing.format(argument), f"{tool}({argument})")
        for tool, (phrasings, train, test) in _TOOLS.items()
        for argument in (train if split == "train" else test).split()
        for phrasing in phrasings
    ]
    return [Problem(f"requests:{split}:{index}", *pair, verifier="verbatim") for index, pair in enumerate(pairs)]


def digits(split: str) -> list[Problem]:
    """Any reply made of digits is right, so a random model can start to learn at once."""
    numbers = range(100, 164) if split == "train" else range(200, 216)
    return [
        Problem(f"digits:{split}:{index}", f"Digits like {n}?", str(n), verifier="digits")
        for index, n in enumerate(numbers)
    ]
