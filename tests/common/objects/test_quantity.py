from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.objects.quantity import LARGEST, QuantityError, format_quantity, parse_quantity


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("1", 1000),
        (2, 2000),
        (0.1, 100),
        (1e21, LARGEST),
        ("250m", 250),
        ("+.5", 500),
        ("5.", 5000),
        ("1k", 10**6),
        ("1E", 10**21),
        ("1E3", 10**6),
        ("12e-2", 120),
        ("1.5Gi", 3 * 2**29 * 1000),
        ("0.1Gi", 107374182400),
        ("1n", 1),
        ("1001u", 2),
        ("-1500m", -1500),
        ("1e999999999999", LARGEST),
        ("1e-999999999999", 1),
    ],
)
def test_parses(text, thousandths):
    assert parse_quantity(text) == thousandths


@pytest.mark.parametrize(
    "text", ["", "NaN", float("inf"), "1K", "1gi", "1 Gi", "1e", "Gi", "٣", "1_0", True, None, [1]]
)
def test_refuses(text):
    with pytest.raises(QuantityError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("cpu", "1500m"),
        ("cpu", "2048"),
        ("memory", "16Gi"),
        ("memory", "2G"),
        ("memory", "0"),
        ("memory", "1025"),
    ],
)
def test_formats_as_people_write(resource, text):
    assert format_quantity(resource, parse_quantity(text)) == text


@given(
    st.sampled_from(["cpu", "memory"]), st.integers(0, 10**6), st.sampled_from([1, 1000, 10**9, 1000 * 2**30])
)
def test_formatting_loses_nothing(resource, count, unit):
    assert parse_quantity(format_quantity(resource, count * unit)) == count * unit


@given(st.text() | st.text("0123456789.+-eEKMGim"))
def test_any_text_is_an_amount_in_range_or_a_quantity_error(text):
    with suppress(QuantityError):
        assert abs(parse_quantity(text)) <= LARGEST


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1" * 101, LARGEST),
        ("9" * 100_000 + "Ki", LARGEST),
        ("1e" + "9" * 200, LARGEST),
        ("0" * 200 + "8", 8000),
        ("1" + "0" * 300 + "e-300", 1000),
        ("1." + "0" * 300 + "1", 1001),
        ("1e-" + "9" * 200, 1),
    ],
    ids=range(7),
)
def test_a_quantity_of_any_length_is_read_so_that_its_pod_still_counts(text, amount):
    assert parse_quantity(text) == amount
