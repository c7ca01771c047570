"""What `detector train` builds from its config: the data module, the module, the callbacks, loggers and trainer."""
