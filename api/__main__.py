"""`python -m planray`."""

from planray.cli import main

main()
