"""Times the library beside its peers, in one run, and checks every result."""
