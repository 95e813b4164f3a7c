"""The command line. Commands import the library only once they run, so that --help is instant."""
