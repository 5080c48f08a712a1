"""The C++ header: a small model that is distilled from the full one."""
