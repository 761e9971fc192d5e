"""The exact forecasters of chains and context trees: tables of counts, and what follows from them."""
