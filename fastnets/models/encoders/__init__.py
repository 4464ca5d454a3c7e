"""Transformers that recode features."""
