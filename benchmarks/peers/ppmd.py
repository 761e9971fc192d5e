"""Reads an ASCII text. Prints PPMd's fewest bits a symbol, with the variant and the order."""

import json
import sys

import pyppmd

symbols = json.load(sys.stdin).encode("ascii")
sizes = [
    [8 * len(pyppmd.compress(symbols, max_order=order, mem_size=2**28, variant=variant)) / len(symbols), variant, order]
    for variant in "HI"
    for order in range(2, 17)
]
print(json.dumps(min(sizes)))
