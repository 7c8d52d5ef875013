"""Mendelian randomisation from summary statistics."""
