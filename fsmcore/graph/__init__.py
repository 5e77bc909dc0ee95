"""Graph declaration, static checks, edge diagnostics and replacement."""
