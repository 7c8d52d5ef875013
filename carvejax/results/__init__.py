"""Result objects, their tables and their plots."""
