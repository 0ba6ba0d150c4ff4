"""The scheduler without I/O: events and the time go in, and decisions come out."""
