"""The documented SQL views, in DuckDB's dialect. Their names and columns are public: add, never change."""

from __future__ import annotations

_ACTS = """(SELECT thread, branch, seq, id, unnest(json_extract(record, '$.activations[*]')) AS a
    FROM {db}procnb_rows WHERE record IS NOT NULL)"""


def _time(seconds: str) -> str:
    return f"make_timestamp(CAST(CAST({seconds} AS DOUBLE) * 1000000 AS BIGINT))"


_VIEWS = {
    "entries": f"""
        SELECT thread, id, parent_id, branch, version, seq, {_time("created_at")} AS created_at,
            reason, step, status, duration_ms, CAST(CAST(changed AS JSON) AS VARCHAR[]) AS changed,
            CAST(meta AS JSON) AS meta
        FROM {{db}}procnb_rows""",
    "branches": """
        SELECT thread, b->>'name' AS name, b->>'name' AS branch, b->'fork'->>0 AS fork_point, b->'head'->>0 AS head,
            CAST(b->>'count' AS BIGINT) AS entries, (b->>'name') = (state->>'current') AS is_current
        FROM (SELECT thread, state, unnest(json_extract(state, '$.branches[*]')) AS b FROM {db}procnb_threads)""",
    "activations": f"""
        SELECT r.thread, r.branch, r.id AS entry_id, r.seq, a->>'id' AS activation_id, a->>'step' AS step,
            a->>'status' AS status, CAST(a->>'attempt' AS BIGINT) AS attempt,
            {_time("a->>'started_at'")} AS started_at, CAST(a->>'duration_ms' AS DOUBLE) AS duration_ms,
            a->'inputs' AS inputs, a->'result' AS result, a->'answer' AS answer, a->'error' AS error,
            a->>'output' AS output, a->>'stream' AS stream, coalesce((a->>'partial') = 'true', false) AS partial,
            t.body AS source
        FROM {_ACTS} r LEFT JOIN {{db}}procnb_texts t ON t.thread = r.thread AND t.hash = (a->>'source')""",
    "events": f"""
        SELECT thread, branch, id AS entry_id, seq, {_time("created_at")} AS created_at,
            e->>'name' AS name, e->>'source' AS source, e->>'type' AS type, e->'data' AS data
        FROM (SELECT thread, branch, id, seq, created_at, unnest(json_extract(record, '$.events[*]')) AS e
            FROM {{db}}procnb_rows WHERE record IS NOT NULL)""",
    "tool_calls": f"""
        SELECT thread, branch, id AS entry_id, seq, a->>'id' AS activation_id, a->>'step' AS step,
            c->>'tool' AS tool, c->>'status' AS status, {_time("c->>'started_at'")} AS started_at,
            CAST(c->>'duration_ms' AS DOUBLE) AS duration_ms, c->'arguments' AS arguments, c->'result' AS result,
            c->>'error' AS error
        FROM (SELECT *, unnest(json_extract(a, '$.tools[*]')) AS c FROM {_ACTS})""",
}


def definitions(home: str, db: str) -> list[str]:
    """Statements that put the views in `home`, over the tables in `db`. Each is a name with its dot, or empty."""
    return [f"CREATE OR REPLACE VIEW {home}{name} AS {sql.replace('{db}', db)}" for name, sql in _VIEWS.items()]
