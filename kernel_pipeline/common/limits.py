"""Limits on input. They lie well above real files, and stop a bad one early."""

MIB = 2**20
GIB = 2**30

MAX_STREAMED_BYTES = 256 * GIB
MAX_WHOLE_BYTES = 8 * GIB  # JSON and logs are parsed in memory
MAX_LINE_BYTES = 128 * MIB
MAX_EVENT_BYTES = 64 * MIB  # of a trace
MAX_WORKBOOK_BYTES = 128 * MIB  # unpacked
MAX_SHEET_CELLS = 20_000_000
MAX_COLUMNS = 4096
MAX_PROBLEM_COLUMNS = 512  # of a list of problems
MAX_ROWS = 200_000_000
MAX_TITLE_LINES = 1000
MAX_PREAMBLE_BYTES = 256 * MIB  # of other output, before a log's first timing
# Tables of timings shrink 3 to 50 times. The ratio applies only past the free size.
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 64 * MIB
MAX_CELL_LINES = 50  # line breaks inside one quoted cell
