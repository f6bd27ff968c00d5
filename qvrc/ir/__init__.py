"""The checked graph of a program, and the passes that rewrite it."""
