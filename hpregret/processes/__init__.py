"""How one law of a program reads its rounds, and the rounds that it has been given."""
