"""Runs ClickHouse for tests/engines/test_clickhouse.py, in an environment that has chDB.

Each line of input is a statement, as a JSON string. Each line of output is a JSON object with its
`rows` or its `error`. The only argument, which may be left out, is the session's folder.
"""

import json
import sys

from chdb.session import Session

with Session(*sys.argv[1:]) as session:
    for line in sys.stdin:
        try:
            output = session.query(json.loads(line), "JSONCompactEachRow").data()
            reply = {"rows": [json.loads(row) for row in output.splitlines()]}
        except Exception as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)
