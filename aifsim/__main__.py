from aifsim.cli import main

main()
