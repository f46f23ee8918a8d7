"""Whether a plan would still give the same rows. Spark itself compares plans by their paths alone."""

import io
import re
from contextlib import redirect_stdout
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

# Scans of databases, catalogs and RDDs; subqueries, whose files `inputFiles` leaves out; and Python, which
# may read anything.
_OPAQUE_STEP = re.compile(
    r"\b(BatchScan|\w*Subquery(?!(Adaptive)?Broadcast)|Scan (?!OneRowRelation)|\w+(Python|In(Pandas|Arrow)))"
)
_GLOB_CHARACTER = re.compile(r"[\\*?\[\]{}]")


def state_of_sources(frame: DataFrame) -> frozenset[tuple[object, ...]] | None:
    """The path, size and time of each file that the plan reads. None if it reads what cannot be checked."""
    with redirect_stdout(io.StringIO()) as plan:  # The only form that Spark Connect has too.
        frame.explain()
    if _OPAQUE_STEP.search(plan.getvalue()):
        return None
    patterns = [_GLOB_CHARACTER.sub(r"\\\g<0>", unquote(url)) for url in frame.inputFiles()]
    if not patterns:
        return None if "FileScan" in plan.getvalue() else frozenset()
    try:
        # Spark lists them, as it has the credentials. It opens no file for these columns.
        files = frame.sparkSession.read.format("binaryFile").load(patterns)
        return frozenset(map(tuple, files.select("path", "length", "modificationTime").collect()))
    except AnalysisException:  # A file is gone.
        return None
