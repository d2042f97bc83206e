from tilesim.runtime.cli import process

process()
