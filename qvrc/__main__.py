from qvrc.cli import main

main()
