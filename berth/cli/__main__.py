"""`python -m berth.cli`, which is how the sandbox starts the Berth that it belongs to."""

from berth.cli import main

main()
