"""The stored format: the columns, the ids and the files of an output."""
