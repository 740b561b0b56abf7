"""E-mail addresses, and phone, card and account numbers: finding them by pattern, and putting invented ones in.

Amounts, dates, scores and the numbers of laws and documents are written with the same characters as a phone number. So
a number counts only if its layout is used for nothing else, or if a word such as "phone" stands before it.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

Kind = Literal["emails", "numbers", "names"]

INVENTED_EMAILS = tuple(f"{name}@example.com" for name in ("someone", "user", "customer", "contact", "mail"))

_SPELT_AT, _SPELT_DOT = (rf" ?[(\[] ?(?i:{word}) ?[)\]] ?" for word in ("at", "dot"))
"""People write an address as `jo (at) mail (dot) com` to hide it from programs, and news agencies do so by rule."""
_MAY_HAVE_AT = rf"@|{_SPELT_AT.removeprefix(' ?')}"
_MAY_HAVE_VALUE = rf"{_MAY_HAVE_AT}|\p{{Nd}}(?:[^\p{{Nd}}]{{0,8}}\p{{Nd}}){{6}}"
"""Arrow tests all sentences against this, so that only the few that match are searched in Python."""
_EMAIL = regex.compile(
    r"[\w%+-][\w.%+'-]{0,63}(?:@[\w-]+(?:\.[\w-]+)*\.\p{L}{2,}"
    rf"|{_SPELT_AT}[\w-]+(?:(?:\.|{_SPELT_DOT})[\w-]+)*(?:\.|{_SPELT_DOT})\p{{L}}{{2,}}"
    # A tokeniser puts spaces round the sign, and some put them round the dots too. People write it for "at" as well.
    r"|(?<!\b(?i:am|are|is|was|were|be|me|us|it|out|now|here|online|work|shop|shopping))"
    r"(?: @ [\w-]+(?:\.[\w-]+)*\.\p{Ll}{2,}| @ [\w-]+(?: \. [\w-]+){0,2} \. (?:com|org|net|edu|gov|uk|de|fr|io)))\b"
)

_DASH = r"[-\u2010-\u2013]"
_SEPARATOR = rf"(?: {_DASH} |{_DASH}|[ .])"
_OPEN, _CLOSE = r"(?:\(|(?i:-lrb-)) ?", r" ?(?:\)|(?i:-rrb-))"
_START, _END = r"(?<!\d|(?<!\d{7})[.,](?<=\d.))", r"(?!\d|[.,]\d{1,6}\b)"
"""A number begins and ends at no digit, and at no decimal mark. A comma may still part two long numbers."""
_EXTENSION = r"(?: ?x\d{1,5})?"

_BY_LAYOUT = regex.compile(
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?\b"  # an IBAN, in groups or not
    r"|\b[a-z]{2}\d\d(?: [a-z]{4})?(?: \d{4}){2,7}(?: \d{1,3})?\b|\b[A-Za-z]{2}\d\d[A-Za-z\d]{11,30}\b"
    rf"|{_START}(?:"
    rf"(?:\+?1{_SEPARATOR}?)?(?:{_OPEN}\d{{3}}{_CLOSE} ?|\d{{3}}{_SEPARATOR})"  # a North American phone
    rf"\d{{3}}{_SEPARATOR}\d{{4}}{_EXTENSION}"
    rf"|\d{{3}}{_DASH}\d\d{_DASH}\d{{4}}"  # a social security number
    r"|[3-6]\d{3}(?:(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})"  # a card
    rf"|\+\d{{1,3}}\.\d{{9,12}}){_END}"  # a phone, as registries of domains write it
)
"""Layouts that nothing else has, whatever stands beside them."""
_NUMBER = regex.compile(
    rf"{_START}(?:\+ ?)?(?:(?:\d{{1,4}}[ .-]?)?{_OPEN}\d{{1,5}}{_CLOSE}[ .-]?|0\d{{1,4}} ?/ ?(?=\d{{3}} \d|\d{{5}}))?"
    rf"\d++(?:{_SEPARATOR}\d++)*+{_EXTENSION}{_END}"
)
"""Any run of digits and separators. `_is_personal` judges it."""

_LEAST_DIGITS, _LEAST_PHONE_DIGITS = 7, 9
"""A local phone number has seven digits, and one with its area code at least nine."""
_UNBROKEN, _LONG_UNBROKEN = (regex.compile(rf"\d{{{digits}}}") for digits in (_LEAST_DIGITS, _LEAST_PHONE_DIGITS))
_PHONE_START = regex.compile(rf"\+|0|(?:\d{{1,4}}[ .-]?)?{_OPEN}(?! ?(?:19|20)\d\d)")
"""A country code, a trunk prefix, or an area code in brackets that is no year."""
_YEAR = r"(?:1[5-9]|20)\d\d"
_DATE_OR_DECIMAL = regex.compile(
    rf"(?:{_YEAR}[-.]\d\d?[-.]\d\d?|\d\d?[-.]\d\d?[-.]{_YEAR})(?:{_SEPARATOR}[\d.-]{{1,10}})?|{_YEAR}(?:{_SEPARATOR}?{_YEAR})+"
    rf"|\+? ?\d+\.\d+(?:(?: ?{_DASH} ?| )\d+(?:\.\d+)?)*"
)
_ROUND_AMOUNT = regex.compile(r"[1-9]\d{0,2}(?:[ .]?\d{3})*[ .]?000")
_SCORES = regex.compile(r"\b\d\d?-\d\d? | \d\d?-\d\d?\b")
"""A sports result, such as `0-6 6-3 7-5`."""

_CURRENCY = r"\p{Sc}|\b(?:eur|ecu|usd|gbp|chf|euros?|dollars?|pounds|yen|francs)\b"
_NOT_PERSONAL_AFTER = regex.compile(rf"(?i) ?(?:(?:{_CURRENCY})(?! ?\d)|%)")
_PART_OF_CODE_AFTER = regex.compile(r" ?/ ?\d")
"""A slash or a letter beside a number shows a document's code, such as `A6-0361-2007` or `2003 2000/0115`."""

# These are matched backwards, from where a number starts.
_NOT_PERSONAL_BEFORE = regex.compile(
    rf"(?ir)(?:(?:{_CURRENCY}) ?|(?:://|www\.)\S*|\b(?:isbn(?:-1[03])?|doi|patent|regulation|directive|resolution"
    r"|decision|document|article|case|budget (?:item|line))s?\b\W{0,3}(?:(?:no|number)\W{1,3})?"
    r"|\bisin(?: code)?\W{1,3}[a-z]{2})"  # a security's number, after its country's letters
)
_CUE_BEFORE = regex.compile(
    r"(?ir)(?:\b(?:(?:tele|cell)?phone|tel|fax|mobile|cell|desk|call|ring|dial|whatsapp|card|acct|ssn"
    r"|(?<!into )account)"
    r"(?:\W{1,3}(?:number|no|is|was|me|us|him|her|them|at|on))*|\b(?:answering|reach(?:ed)?|contact|text)"
    r"(?: (?:me|us|him|her|them))? (?:at|on)|\b(?:my|his|her|our|their) number is)[ :.#(]{1,4}"
)
_PHONE_EARLIER = regex.compile(r"(?ir)\b(?:(?:tele)?phone|tel|fax)\b.*")
"""A sentence may list several numbers after one such word."""
_IDENTIFIER_BEFORE = regex.compile(
    r"(?ir)(?:\p{L}-?|#|\b(?:id|order|ref|reference|customer|policy|passcode|number|no)(?: is| was)?[ :.#]{1,4})"
)
"""What shows seven or eight digits in a row to be no amount."""
_PART_OF_CODE_BEFORE = regex.compile(rf"(?r)\p{{L}}|\d ?/ ?|\p{{L}}\d? ?{_DASH} ?")
_CONTEXT_CHARACTERS = 200
"""How far before a number its context is read. It is long enough for a web address."""


class Value(NamedTuple):
    """A personal value, by its place in a sentence."""

    kind: Kind
    start: int
    end: int


def values_in(text: str) -> list[Value]:
    """The sentence's e-mail addresses and its phone, card and account numbers, from first to last."""
    emails = _EMAIL.finditer(text) if regex.search(_MAY_HAVE_AT, text) else ()
    candidates = [Value("emails", *match.span()) for match in emails]
    candidates += [Value("numbers", *match.span()) for match in _BY_LAYOUT.finditer(text) if _is_long(match[0])]
    candidates += [Value("numbers", *match.span()) for match in _NUMBER.finditer(text) if _is_personal(match)]
    values: list[Value] = []
    for value in sorted(candidates, key=lambda value: (value.start, -value.end)):
        if not values or values[-1].end <= value.start:
            values.append(value)
    return values


def find_values(texts: pa.Array) -> Iterator[tuple[int, str, list[Value]]]:
    """Yield the row, the text and the values of each sentence that has any."""
    rows = np.flatnonzero(pc.match_substring_regex(texts, _MAY_HAVE_VALUE).fill_null(False))
    for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
        if values := values_in(text):
            yield row, text, values


class Replacement(NamedTuple):
    """A sentence that had personal values, and what training sees in its place."""

    row: int
    """The number of its row in the table."""
    before: str
    after: str
    kinds: list[Kind]


def replace_in_rows(rows: pa.Table) -> tuple[pa.Table, list[Replacement]]:
    """The rows with invented values in their `text` and `given`, and a list of the sentences that changed.

    What is invented depends only on the row's `id` and the value's layout, so it tells nothing of the value.
    """
    replacements = []
    for column in ("text", "given"):
        texts, changed, after = rows[column].combine_chunks(), np.zeros(len(rows), bool), []
        for row, text, values in find_values(texts):
            changed[row] = True
            after.append(_with_invented(text, values, random.Random(rows["id"][row].as_py())))
            replacements.append(Replacement(row, text, after[-1], [value.kind for value in values]))
        if after:
            texts = pc.replace_with_mask(texts, changed, pa.array(after, texts.type))
            rows = rows.set_column(rows.schema.get_field_index(column), rows.schema.field(column), texts)
    return rows, replacements


def count_replaced(replacements: Sequence[Replacement]) -> dict[str, int]:
    """How many `sentences` changed, and how many `emails` and `numbers` they had."""
    kinds = [kind for replacement in replacements for kind in replacement.kinds]
    return {"sentences": len(replacements), "emails": kinds.count("emails"), "numbers": kinds.count("numbers")}


def with_values_alike(texts: pa.Array) -> pa.Array:
    """The sentences with one digit and one address in place of all that may have been invented.

    Copies of a sentence get different invented values. In the result they are copies again.
    """
    affected = pc.match_substring_regex(texts, _MAY_HAVE_VALUE)
    alike = pc.replace_substring_regex(texts.filter(affected), r"\p{Nd}", "0")
    alike = pc.replace_substring_regex(alike, "|".join(INVENTED_EMAILS), INVENTED_EMAILS[0])
    return pc.replace_with_mask(texts, affected, alike) if len(alike) else texts


def describe_replaced(counts: Mapping[str, int]) -> str:
    """Counts of replaced values by kind, as a phrase."""
    nouns = {
        "emails": ("e-mail address", "e-mail addresses"),
        "numbers": ("phone, card or account number", "phone, card or account numbers"),
        "names": ("name", "names"),
    }
    return " and ".join(f"{count:,} {noun[count > 1]}" for kind, noun in nouns.items() if (count := counts.get(kind)))


def _with_invented(text: str, values: list[Value], rng: random.Random) -> str:
    for kind, start, end in reversed(values):
        if kind == "emails":
            invented = rng.choice(INVENTED_EMAILS)
        else:
            invented = "".join(str(rng.randrange(10)) if each.isdecimal() else each for each in text[start:end])
        text = text[:start] + invented + text[end:]
    return text


def _is_long(number: str, digits: int = _LEAST_DIGITS) -> bool:
    return sum(map(str.isdecimal, number)) >= digits


def _is_personal(match: regex.Match) -> bool:
    """Whether a run of digits and separators is a phone, card or account number."""
    number, text = match[0], match.string

    def follows(pattern: regex.Pattern) -> bool:
        return bool(pattern.match(text, max(0, match.start() - _CONTEXT_CHARACTERS), match.start()))

    if not _is_long(number) or follows(_NOT_PERSONAL_BEFORE) or _NOT_PERSONAL_AFTER.match(text, match.end()):
        return False
    if _DATE_OR_DECIMAL.fullmatch(number):
        return False
    if follows(_CUE_BEFORE) or (_UNBROKEN.match(number) and follows(_IDENTIFIER_BEFORE)):
        return number.isdecimal() or not _ROUND_AMOUNT.fullmatch(number)
    if _LONG_UNBROKEN.search(number):
        return not _ROUND_AMOUNT.fullmatch(number)
    if follows(_PART_OF_CODE_BEFORE) or _PART_OF_CODE_AFTER.match(text, match.end()) or _SCORES.search(number):
        return False
    return bool(_PHONE_START.match(number)) and (_is_long(number, _LEAST_PHONE_DIGITS) or follows(_PHONE_EARLIER))
