"""The `nlo` program: Ray, MLflow and the command line around `nlo_core`. Its modules are internal."""
