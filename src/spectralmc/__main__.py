from spectralmc.cli import main

main()
