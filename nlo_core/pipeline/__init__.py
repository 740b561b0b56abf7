"""A run as a graph of stored stages. Start at `graph.py`; `builder.py` says which function makes each stage."""
