"""Writing a model in the formats of other programs.

`exporting` is the entry point. Each format has a module of its name, and `check` compares what any of them wrote with
its source. A new format is one such module, and one line in `exporting.FORMATS`.
"""
