"""The stages that methods are made of, with close relatives in one file."""
