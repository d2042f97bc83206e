"""Prints measured figures beside their limits."""


def judged(rows):
    """Each row has a name, a value, a detail, and a limit: `most` or `least`. Gives 1 if any is missed."""
    print("| What | Measured | Limit | From |\n|---|---|---|---|")
    missed = False
    for row in rows:
        is_met = row.get("least", row["value"]) <= row["value"] <= row.get("most", row["value"])
        limit = f"at most {row['most']}" if "most" in row else f"at least {row['least']}"
        value = f"{row['value']:.2f}" + ("" if is_met else " (missed)")
        print(f"| {row['name']} | {value} | {limit} | {row.get('detail', '')} |", flush=True)
        missed |= not is_met
    return int(missed)
