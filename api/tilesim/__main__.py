from tilesim.runtime.cli import main

main()
