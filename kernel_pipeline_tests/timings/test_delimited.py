"""The line splitter reads quotes as the csv module does."""

import csv
from itertools import product

import pytest

from kernel_pipeline.timings.delimited import split_rows


@pytest.mark.parametrize("delimiter", ",\t;|")
def test_every_short_line_splits_as_the_csv_module_splits_it(delimiter):
    for characters in product(f'a "{delimiter}', repeat=6):
        line = "".join(characters)
        reader = csv.reader([line, ""], delimiter=delimiter, skipinitialspace=True)
        expected = [cell.strip() for cell in next(reader)]
        has_open_quote = reader.line_num > 1
        ((_, cells, fault),) = split_rows([line], 0, delimiter, len(expected))
        assert bool(fault) == has_open_quote, line
        assert has_open_quote or cells == expected, line
