"""Writing our n-gram tables as an ARPA file, for KenLM to load."""

from pathlib import Path

from nlo_core.metrics.kneser_ney import KneserNey


def write_arpa(model: KneserNey, path: Path) -> None:
    words = list(model.vocabulary)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={len(table.keys)}\n" for order, table in enumerate(model.tables, 1))
        grams = words
        for order, table in enumerate(model.tables, 1):
            if order > 1:
                contexts, lasts = (part.tolist() for part in divmod(table.keys, len(words)))
                grams = [f"{grams[context]} {words[last]}" for context, last in zip(contexts, lasts, strict=True)]
            line = "{:.7f}\t{}\n" if order == len(model.tables) else "{:.7f}\t{}\t{:.7f}\n"
            file.write(f"\n\\{order}-grams:\n")
            file.writelines(map(line.format, table.log_probability.tolist(), grams, table.log_backoff.tolist()))
        file.write("\n\\end\\\n")
