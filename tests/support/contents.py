"""Made-up prompts, photos and embeddings, for the tests of content columns."""

import io
import itertools

import numpy as np
from PIL import Image

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # These are the smallest real encoders.
IMAGE_ENCODER = "facebook/dinov2-small"

_TOPICS = {
    "card": ("my {} card {}", "new old debit credit spare", "has not arrived|is lost|was stolen|is broken|expired"),
    "loan": ("the {} loan {}", "home car student small joint", "rate is high|is overdue|was denied|is due|has ended"),
    "login": ("my {} password {}", "app online bank web mobile", "is wrong|was reset|fails|is locked|was changed"),
    "cash": (
        "the {} machine {}",
        "cash atm airport local nearest",
        "kept my cash|gave too little|is empty|ate it|is shut",
    ),
}
_OPENINGS = "", "hello, ", "please help, ", "hi there, ", "I think ", "sorry but "
_ENDINGS = "", " today", " again", " this week", ", what can I do?", " since the weekend", " and I am worried"
OFF_TOPIC = [
    f"{how} {what}"
    for how in ("what is the recipe for", "I think I can cook", "how long do I bake", "is there a song about")
    for what in ("pasta", "the soup", "my bread", "a cake", "the fish")
]
GERMAN = [
    f"{what} {when} bitte"
    for what in ("Wie wird das Wetter", "Stelle meinen Wecker für", "Zeige alle Termine von", "Spiele etwas Musik")
    for when in ("heute", "morgen früh", "nächste Woche")
]


def prompts(rows, seed, topics=tuple(_TOPICS)):
    """Draw from some thousands of short requests to a bank."""
    every = [
        opening + _TOPICS[topic][0].format(kind, problem) + ending
        for topic in topics
        for kind, problem in itertools.product(_TOPICS[topic][1].split(), _TOPICS[topic][2].split("|"))
        for opening, ending in itertools.product(_OPENINGS, _ENDINGS)
    ]
    return np.random.default_rng(seed).choice(every, rows).tolist()


def pixels(seed, height=48, width=64):
    """Draw reddish blocks, with sharp edges."""
    blocks = np.random.default_rng(seed).integers([120, 40, 0], [256, 160, 90], (height // 4, width // 4, 3), np.uint8)
    return blocks.repeat(4, 0).repeat(4, 1)


def photo_file(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def embeddings(rows, seed, groups=range(6), width=64):
    """Draw unit vectors around some of twelve fixed centres."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(12, width))
    vectors = centres[rng.choice(groups, rows)] + 0.5 * rng.normal(size=(rows, width))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def mixed(rows, others, share, seed=0):
    """Replace a share of the rows, evenly spaced, by some of the others."""
    rng, step = np.random.default_rng(seed), round(1 / share)
    return [others[rng.integers(len(others))] if place % step == 0 else row for place, row in enumerate(rows)]
