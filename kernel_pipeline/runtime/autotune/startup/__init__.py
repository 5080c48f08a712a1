"""The folder that `exec` puts on PYTHONPATH. Any module here would hide one of the program's."""
