"""The command line. Torch is imported only once a command needs it."""
