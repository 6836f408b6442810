"""Where a script's strings and comments are. Nothing else in it may change."""

import bisect
import io
import itertools
import tokenize
from functools import lru_cache

TEXT_TOKENS = ("STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE")


@lru_cache(maxsize=1)
def text_spans(source: str) -> list[range]:
    """All of it, where it is not Python."""
    starts = [0, *itertools.accumulate(len(line) + 1 for line in source.split("\n"))]
    try:
        return [
            range(*(starts[row - 1] + column for row, column in (token.start, token.end)))
            for token in tokenize.generate_tokens(io.StringIO(source).readline)
            if tokenize.tok_name[token.type] in TEXT_TOKENS
        ]
    except (tokenize.TokenError, SyntaxError, ValueError):
        return [range(len(source))]


def is_in_text(source: str, position: int) -> bool:
    spans = text_spans(source)
    index = bisect.bisect(spans, position, key=lambda span: span.stop)
    return index < len(spans) and position in spans[index]
