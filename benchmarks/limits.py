"""Prints measured figures beside their limits."""


def judged(rows):
    """A row has a name, a value, a detail, and maybe a limit: `most` or `least`. Gives 1 on a miss."""
    print("| What | Measured | Limit | From |\n|---|---|---|---|")
    missed = False
    for row in rows:
        is_met = row.get("least", row["value"]) <= row["value"] <= row.get("most", row["value"])
        limit = ", ".join(f"at {side} {row[side]}" for side in ("least", "most") if side in row)
        value = f"{row['value']:.2f}" + ("" if is_met else " (missed)")
        print(f"| {row['name']} | {value} | {limit} | {row.get('detail', '')} |", flush=True)
        missed |= not is_met
    return int(missed)
