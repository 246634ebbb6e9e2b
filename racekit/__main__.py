from racekit.cli import main

main()
