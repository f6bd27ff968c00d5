"""The QVR language: syntax tree, parser, printer and signatures."""
