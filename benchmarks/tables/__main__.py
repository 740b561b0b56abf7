"""Makes the manual's tables of figures, and writes each into its page. Repeat the command to resume it.

The folder of corpora holds banking77/{train,test}.csv, snli/{sentences.txt,train_pairs.jsonl,snli_1.0_dev.jsonl.gz},
open_text/{everyday_test.txt,personal.jsonl}, wmt/newstest2016-deen-ref.en.sgm, fiction/Stevenson_Treasure_1883.txt,
ptb/{train,valid,test}.txt, analogies/{questions-words,msr}.txt, and the folders europarl, books, senticap, news, yelp,
amazon and glue.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.tables import large_corpora, markdown, paper, recovery, results, scoring, systems
from benchmarks.tables.workspace import Workspace
from nlo_core.errors import NloError

TABLES: dict[str, Callable[[Workspace], str]] = {
    make.__name__: make
    for make in (
        *(recovery.decoding, recovery.lengths, recovery.reach, recovery.defences),
        *(
            results.demo,
            results.synthetic,
            results.decoded,
            results.personal,
            results.filter_cost,
            results.priors,
            results.sweep,
        ),
        *(results.paraphrase, results.shifts, results.novel),
        *(results.compared, results.speed, results.scale, scoring.mauve),
        *(large_corpora.europarl, large_corpora.books),
        *(paper.noise, paper.interpolation, paper.infogan, paper.baselines, paper.overfitting),
        *(paper.premises, paper.sentiment),
        *(systems.treebank, systems.encoders, systems.analogies, systems.corpora),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder of corpora")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--folder", type=Path, default=Path("runs/tables"), help="keeps the runs")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(TABLES):
        parser.error(f"there is no table {min(unknown)!r}; choose from {', '.join(TABLES)}")
    for name in options.names or TABLES:
        page, work = (
            markdown.page_of(name, results.DOCS),
            Workspace(options.corpora.resolve(), options.folder.resolve()),
        )
        text = TABLES[name](work)
        stamp = f"<sub>`{name}`: {' and '.join(sorted(work.processors))}</sub>"
        markdown.write(name, f"{text}\n\n{stamp}", results.DOCS)
        print(f"{name}: written to docs/{page.name}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except NloError as error:
        sys.exit(f"Error: {error}")
