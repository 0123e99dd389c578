"""Read the words and the script of a text, and find the words that are typical of a group of texts.

The thresholds were chosen by hand, on Banking77 and xSID.
"""

import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

# The positions are stored, so a new script goes at the end.
SCRIPTS = (
    *("no", "another", "Latin", "Cyrillic", "Greek", "Arabic", "Hebrew"),
    *("Devanagari", "Thai", "Chinese or Japanese", "Korean"),
)
FEWEST_TEXTS_WITH_WORD = 10  # A word can name a group only if this many different texts of the group have it.

_ALIASES = {"Cjk": "Chinese or Japanese", "Hiragana": "Chinese or Japanese", "Katakana": "Chinese or Japanese"}
_ALIASES |= {"Hangul": "Korean"}
_READ = 1000  # The words and the script are taken from this many characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # These scripts have no spaces, so each character is a word.
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W\\d_{_UNSPACED}]+")
_ENGLISH = frozenset(
    (
        *("the", "of", "and", "to", "for", "with", "from", "on", "at", "it", "this", "that", "there", "please", "not"),
        *("i", "me", "my", "you", "your", "what", "how", "why", "where", "when", "can", "will", "would"),
        *("have", "has", "are", "is", "was", "be", "do", "does", "did"),
    )
)
# These say nothing about a topic, but other languages have some of them too.
_FILLERS = frozenset(("an", "or", "in", "if", "so", "but", "get", "got", "been", "still", "just", "some", "through"))
_NAME_WORDS = 3


def words_of(text: str) -> set[str]:
    """Return the distinct words at the start of a text, in lower case."""
    return set(_WORD.findall(text[:_READ].lower()))


def hash_of(text: str) -> int:
    """Return a checksum of a word or a text, which is the same in every process."""
    return zlib.crc32(text.encode())


def script_of(text: str) -> int:
    """Return the position in `SCRIPTS` of the script that most of the text's letters have."""
    start = text[:_READ]
    if start.isascii():
        return SCRIPTS.index("Latin") if _WORD.search(start) else 0
    counts = Counter(map(_script_of_letter, filter(str.isalpha, start)))
    return counts.most_common(1)[0][0] if counts else 0


def is_foreign(words: set[str], is_known: Callable[[int], bool]) -> bool:
    """Tell whether a text has mostly words that the reference lacks, as a text in another language does."""
    unknown = sum(not is_known(hash_of(word)) for word in words)
    return unknown >= 3 and unknown >= 0.7 * len(words)


def are_english(texts: Sequence[str]) -> bool:
    """Tell whether nearly all of these texts are in English."""
    scripts = list(filter(None, map(script_of, texts)))
    sentences = [words for words in map(words_of, texts) if len(words) >= 6]
    plain = sum(not _ENGLISH.isdisjoint(words) for words in sentences)
    return bool(scripts.count(SCRIPTS.index("Latin")) >= 0.95 * len(scripts) and plain >= 0.9 * len(sentences) > 0)


def typical_words(texts: Sequence[str], groups: np.ndarray, count: int, is_common: Callable[[str], bool]) -> list[str]:
    """Return a few words for each of `count` groups of distinct texts, or "" if a group has none that is safe to show.

    These words reach receivers, so they must not tell what one person wrote. A word counts only where it stands alone
    and in lower case, which names, addresses and codes do not. Many texts must have it, and it must be common in
    public text.
    """
    within: list[Counter[str]] = [Counter() for _ in range(count)]
    for text, group in zip(texts, groups.tolist(), strict=True):
        alone = {word.strip(".,;:!?\"'()") for word in text[:_READ].split()}
        within[group].update(word for word in alone if word.isalpha() and word == word.lower() and len(word) > 1)
    overall, names = sum(within, Counter()), []
    for counts, size in zip(within, np.bincount(groups, minlength=count).tolist(), strict=True):
        # This is each word's part in the divergence of the group's words from those of all texts.
        weights = {
            word: times * math.log(times / size / (overall[word] / len(texts)))
            for word, times in counts.items()
            if times >= FEWEST_TEXTS_WITH_WORD and word not in _ENGLISH and word not in _FILLERS and is_common(word)
        }
        ranked = sorted((word for word in weights if weights[word] > 0), key=lambda word: (-weights[word], word))
        names.append(", ".join(ranked[:_NAME_WORDS]))
    return names


@lru_cache(maxsize=1 << 16)
def _script_of_letter(letter: str) -> int:
    name = re.split("[ -]", unicodedata.name(letter, ""))[0].title()
    name = _ALIASES.get(name, name)
    return SCRIPTS.index(name) if name in SCRIPTS else SCRIPTS.index("another")
