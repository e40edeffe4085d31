"""A table's totals are never too low, and are exact where repeats cannot count."""


def check_totals(evidence, report):
    """Repeats could hide a loss from a plain total, so each row also has one that ignores them."""
    excess = 0
    for name, rows in evidence.tables.items():
        for account, wanted in evidence.totals.items():
            total, once, *_ = rows.get(account, (0, 0))
            excess += total > wanted
            found = f"{account} in {name} has {total}, and {once} without repeats, not {wanted}"
            if min(total, once) < wanted:
                report.broken("low total", found)
            elif once > wanted or (total > wanted and evidence.exactly_once):
                report.broken("high total", found)
    report.figures["table rows"] = sum(map(len, evidence.tables.values()))
    report.figures["table rows that counted a repeat"] = excess
