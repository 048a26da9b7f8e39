"""The programs that worker processes run. They import nothing else of surgery, and start quickly."""

NEXT = ".next"
"""The output `NAME.next` is the new value of the state `NAME`."""
GRADIENT = ".grad"
PIECE = "piece"
"""What an update calls the run of entries that it is given, of any weight."""
SO_FAR = ".so_far"
