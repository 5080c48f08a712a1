"""Numbers in a sentence, with the nouns and verbs that suit them."""

_PLURAL_VERBS = {"is": "are", "was": "were", "has": "have", "does": "do"}


def counted(number: float, noun: str, verb: str = "") -> str:
    """Returns a number with its noun and verb, such as `1 drop` or `1,200 drops are`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'} {agreeing(number, verb)}".rstrip()


def out_of(part: int, total: int, noun: str, verb: str = "") -> str:
    """Returns a share with its noun and verb, such as `1 of 3 drops is`."""
    return f"{part:,} of {counted(total, noun)} {agreeing(part, verb)}".rstrip()


def agreeing(number: float, verb: str) -> str:
    """Returns the form of a verb that suits the number. `verb` is the singular, such as `has`."""
    return verb if number == 1 else _PLURAL_VERBS.get(verb, verb.removesuffix("s"))
