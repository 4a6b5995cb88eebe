"""Comparison tables, figures and the book build."""
