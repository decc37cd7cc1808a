"""Users' objects and arguments in; a matrix, groups and genes out. All checking is here."""
