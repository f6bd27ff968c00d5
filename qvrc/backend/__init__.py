"""Evaluation and sampling: the only importer of JAX and NumPyro."""
