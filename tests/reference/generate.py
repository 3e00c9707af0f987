"""Write the reference tables: `python tests/reference/generate.py [table ...]`.

Needs the extra `reference`. The values owe nothing to the package: see definitions.py.
"""

import sys
import zlib
from pathlib import Path

import definitions
import numpy as np
import points

DERIVATIVES = (
    "d_logmu,d_logphi,d_p,d_logmu_logmu,d_logmu_logphi,d_logmu_p,d_logphi_logphi,d_logphi_p,d_p_p"
)
# A table's name starts with its quantity.
HEADERS = {
    "deviance": "y,mu,p,deviance",
    "logpdf": "y,mu,phi,p,logpdf",
    "derivatives": f"y,mu,phi,p,{DERIVATIVES}",
    "tails": "y,mu,phi,p,logcdf,logsf",
    "risk": "y,mu,phi,p,limited_mean,stop_loss,crps,q,tail_mean",
}
TABLES = [
    "deviance",
    "logpdf",
    "logpdf_p_above_2",
    "derivatives",
    "derivatives_near_2",
    "derivatives_p_above_2",
    "tails",
    "tails_narrow",
    "tails_p_above_2",
    "risk",
    "risk_p_above_2",
    "risk_special_powers",
]


def write(table):
    quantity = table.partition("_")[0]
    lines = [HEADERS[quantity]]
    for inputs in getattr(points, table)(np.random.default_rng(zlib.crc32(table.encode()))):
        values = definitions.evaluate(getattr(definitions, quantity), inputs)
        lines.append(",".join(repr(float(x)) for x in [*inputs, *values]))
    Path(__file__).with_name(f"{table}.csv").write_text("\n".join(lines) + "\n")
    print(f"{table}: {len(lines) - 1} rows", flush=True)


if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        write(table)
