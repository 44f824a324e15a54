"""An entry's key is one number, from which its name follows. So the probe can name the file of a request that hangs."""

_USER_BITS, _TURN_BITS = 14, 6
_ALONE, _DOCUMENT = 0, 63


def of_turn(user: int, began_ms: int, turn: int) -> int:
    return (began_ms << _USER_BITS | user) << _TURN_BITS | turn


def of_request(user: int, number: int) -> int:
    """Return the key of a request that is part of no conversation."""
    return of_turn(user, number, _ALONE)


def of_document(document: int, chunk: int = -1) -> int:
    """Return the key of a document's chunk, or with no chunk that of the requests which ask about it."""
    return of_turn(document, chunk + 1, _DOCUMENT)


def name(key: int) -> str:
    rest, turn = divmod(key, 1 << _TURN_BITS)
    number, user = divmod(rest, 1 << _USER_BITS)
    if turn == _DOCUMENT:
        return f"rag_doc_{user:04}{f'_chunk_{number - 1}' * bool(number)}.npy"
    return f"conv_user_{user:04}_{number}_turn_{turn}.npy" if turn else f"user_{user:04}_req_{number:06}.npy"
