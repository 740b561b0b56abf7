"""A run as a graph of stored stages. `graph.py` lists the stages, and `driver.py` runs them."""
