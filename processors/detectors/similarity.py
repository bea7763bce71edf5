"""Compares the text of two replies."""

lazy from rapidfuzz.distance import Indel


def is_similar_text(first: str, second: str, min_similarity: float) -> bool:
    # Equal texts do not need the library, which takes 2 MiB once imported.
    return first == second or Indel.normalized_similarity(first, second, score_cutoff=min_similarity) > 0
