"""Who holds what, by node and by namespace."""
