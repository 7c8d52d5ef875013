"""Domain-specific analyses that read their own file formats."""
