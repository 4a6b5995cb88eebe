"""What the papers say of their results, tested on our records, and their printed numbers against each other.

Each function returns a pandas frame, and trains nothing.
"""

from dgrepro.claims.audit import audit, readings
from dgrepro.claims.ledger import comparisons, ledger
from dgrepro.claims.tables import table_verdicts

__all__ = ["audit", "comparisons", "ledger", "readings", "table_verdicts"]
