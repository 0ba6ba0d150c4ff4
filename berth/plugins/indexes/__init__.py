"""State that several standard plugins read, kept so that no decision loops over nodes or pods."""
