"""Text to count the words of."""

import random
from collections import Counter


def text(words, seed=1):
    """Lines of 20 words, whose frequencies fall off as in a natural language."""
    vocabulary = [f"w{rank}" for rank in range(5000)]
    weights = [1 / rank for rank in range(1, 5001)]
    drawn = random.Random(seed).choices(vocabulary, weights, k=words)
    return [" ".join(drawn[start : start + 20]) for start in range(0, words, 20)]


def totals(lines):
    return Counter(word for line in lines for word in line.split())
