from collections.abc import Iterable
from datetime import time
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator

from planray import tool
from planray.specialists.tools.former_arguments import former_arguments

NINE = time(9, tzinfo=ZoneInfo("Europe/Paris"))


class Money(Decimal):
    pass


@pytest.mark.parametrize(
    ("kind", "given", "former"),
    [
        (time, NINE, {"value": time(9)}),
        (Annotated[str, AfterValidator(Money)], "1.5", {"value": "1.5"}),
        (Decimal, "1.5", None),
    ],
)
def test_the_arguments_that_0_1_claimed(kind, given, former):
    @tool
    def take(value: kind) -> None: ...

    converted = take.convert({"value": given})
    assert repr(former_arguments(converted, converted.plain())) == repr(former)


def test_claiming_a_call_does_not_use_up_an_iterator():
    @tool
    def take(names: Annotated[Iterable[str], AfterValidator(lambda names: map(str.upper, names))]) -> None: ...

    converted = take.convert({"names": ["a"]})
    assert converted.plain() == {"names": ["a"]}
    assert list(converted.kwargs["names"]) == ["A"]
