"""Reading labelled data sets from disk into `Records`, and choosing their splits."""
