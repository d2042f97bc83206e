"""The parts of PopTorch that tilesim lacks. They can be imported, and say so when they are used."""

from typing import Any, NoReturn

from ...compiler.frontend import current_line
from ...tiles.errors import Error


def ctc_beam_search_decoder(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error(
        f"{current_line()} uses poptorch's ctc_beam_search_decoder, but tilesim has no beam search. Return "
        "the log probabilities, and decode on the host."
    )
