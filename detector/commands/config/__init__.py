"""From the command line to a checked config, and from the config to typed objects."""

from detector.commands.config.arguments import PATH_KEYS, literal
from detector.commands.config.building import instantiated, plain, typed
from detector.commands.config.composing import CONF, compose

__all__ = ["CONF", "PATH_KEYS", "compose", "instantiated", "literal", "plain", "typed"]
