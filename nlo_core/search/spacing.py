"""Sets punctuation as people write it, in a text that has a space between all of its words and marks."""

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef"
_APOSTROPHE = r"['\u2019]"
_CLITIC = r"(?i:s|t|d|m|re|ve|ll|clock|am)\b"
_APOSTROPHE_IN_WORD = regex.compile(
    rf"(?<=\w) ({_APOSTROPHE}) ?(?={_CLITIC})|(?<=\b(?i:[cdjlno]|qu)) ({_APOSTROPHE}) (?=\w)"
)
_QUOTATION = regex.compile(r"""(?<!\S)(["']) (.+?) \1(?!\S)""")
_UNWANTED_SPACE = regex.compile(
    "|".join(
        [
            r" (?=[.,!?;:%)\]}\u201d\u2019\u2026])",
            r"(?<=[(\[{$#\u00a3\u00bf\u00a1\u201c\u2018]) ",
            r"""(?<=^["']) | (?=["']$)""",
            r" (?=[-/@_])|(?<=[-/@_]) ",
            r"(?<=\d [.:]) (?=\d)|(?<=\d ,) (?=\d{3}\b)",
            r"(?<=\bwww \.) |(?<=\w \.) (?=(?:com|org|net|edu)\b)",
            rf"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])",
        ]
    )
)


def respace(text: str) -> str:
    """Turns `" i don ' t , " he said .` into `"i don't," he said.` It only removes spaces, and none between words."""
    text = _APOSTROPHE_IN_WORD.sub(lambda match: match[1] or match[2], text)
    return _UNWANTED_SPACE.sub("", _QUOTATION.sub(r"\1\2\1", text))
