"""Users' corpora, as sentences. Every command reads through `source.Source`; `docs/corpora.md` has the rules."""
