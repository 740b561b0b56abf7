"""Records what KenLM's own `lmplz` and scorer give on seeded demo text, for `tests/test_ngram.py`.

.venv/bin/python scripts/record_lmplz.py .venv/bin/lmplz > tests/data/lmplz-demo.jsonl
"""

import json
import re
import subprocess
import sys
import tempfile

import kenlm

from nlo_core.corpus import demo

CASES = [  # sentences, repeats, order, vocab_pad
    (5000, 1, 5, 0),
    (5000, 1, 3, 2000),
    (300, 1, 6, 2000),
    (300, 1, 2, 0),
    (40, 50, 5, 2000),
    (1, 1000, 5, 2000),
    (1, 1000, 5, 0),
]


def lines(count: int, seed: int) -> list[str]:
    return [text.lower() for text, _ in demo.corpus(count, seed)]


def measure(lmplz: str, sentences: int, repeats: int, order: int, vocab_pad: int) -> dict[str, object]:
    test = lines(1000, seed=2)
    with tempfile.NamedTemporaryFile(suffix=".arpa") as arpa:
        options = f"-o {order} -S 100M --discount_fallback --vocab_pad {vocab_pad} --arpa {arpa.name}"
        text = "\n".join(lines(sentences, seed=1) * repeats) + "\n"
        log = subprocess.run([lmplz, *options.split()], input=text, capture_output=True, text=True, check=True).stderr
        model = kenlm.Model(arpa.name)
    orders = re.findall(r"^\d (\d+) D1=(\S+) D2=(\S+) D3\+=(\S+)$", log, re.MULTILINE)
    return {
        "sentences": sentences,
        "repeats": repeats,
        "order": order,
        "vocab_pad": vocab_pad,
        "ngrams": [int(row[0]) for row in orders],
        "discounts": [[float(value) for value in row[1:]] for row in orders],
        "perplexity": round(10 ** (-sum(map(model.score, test)) / sum(len(line.split()) + 1 for line in test)), 4),
    }


if __name__ == "__main__":
    for case in CASES:
        print(json.dumps(measure(sys.argv[1], *case)))
