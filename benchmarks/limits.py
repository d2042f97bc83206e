"""Prints measured figures beside their limits."""


def judged(rows):
    """Each row is a name, a value, its limit and a detail. Gives the exit code: 1 if any is over."""
    for name, value, limit, detail in rows:
        print(f"{name:28}{value:6.2f}   at most {limit:<4}  {detail}")
    return int(any(value > limit for _, value, limit, _ in rows))
