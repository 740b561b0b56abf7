"""The tables of the manual, and the runs that they are read from."""
