# A C++ header is refused if its efficiency is this far below the full model's.
largest_header_gap: 0.03
