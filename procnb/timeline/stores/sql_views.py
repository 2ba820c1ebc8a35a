"""The documented SQL views, in DuckDB's dialect. Their names and columns are public: add, never change."""

from __future__ import annotations

_ACTS = """(SELECT thread, branch, seq, id, unnest(json_extract(record, '$.activations[*]')) AS a
    FROM {db}procnb_rows WHERE record IS NOT NULL)"""


def _time(seconds: str) -> str:
    """The fraction is rounded by itself, as Python's datetime does it."""
    at = f"CAST({seconds} AS DOUBLE)"
    return f"make_timestamp(CAST(floor({at}) AS BIGINT) * 1000000 + CAST({at} % 1 * 1000000 AS BIGINT))"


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

# An entry's tree, rebuilt without replaying its changes one by one: drop those that a later one overrides, open
# only the objects above the rest, and join the pieces as text. The odd names in `target` keep a column that the
# caller passes as `entry_id` from being captured. Without `concat`, DuckDB 2.0 rebuilds every entry and then picks
# the ones asked for. DuckDB 1.4 takes no ANTI JOIN in a correlated subquery.
_FOLD = """(
    WITH target AS (
        SELECT * FROM (
            SELECT thread AS procnb_thread, id AS procnb_id, branch AS procnb_branch, base AS procnb_base,
                seq AS procnb_seq
            FROM {db}procnb_rows)
        WHERE procnb_id = concat(entry_id) ORDER BY procnb_thread LIMIT 1),
    lists AS (
        SELECT seq, json_extract(CASE WHEN base = seq THEN '[["set",[],' || data || ']]' ELSE data END, '$[*]') AS l
        FROM {db}procnb_rows JOIN target
            ON thread = procnb_thread AND branch = procnb_branch AND seq BETWEEN procnb_base AND procnb_seq),
    every AS (
        SELECT seq * 16777216 + i AS n, c->>0 AS kind, CAST(c->1 AS VARCHAR[]) AS path, c->2 AS value
        FROM (SELECT seq, unnest(l) AS c, unnest(range(len(l))) AS i FROM lists)),
    changes AS ({changes}),
    resets AS (SELECT path, max(n) AS n FROM changes WHERE kind <> 'append' GROUP BY path),
    above AS (
        SELECT n, path[1:k] AS path, k < len(path) AS open
        FROM (SELECT n, path, unnest(range(len(path) + 1)) AS k FROM changes)),
    overridden AS (SELECT DISTINCT a.n AS dead FROM above a JOIN resets r ON a.path = r.path WHERE r.n > a.n),
    live AS (SELECT * FROM changes LEFT JOIN overridden ON n = dead WHERE dead IS NULL),
    places AS (
        SELECT path, bool_or(open) AS open FROM above LEFT JOIN overridden ON n = dead
        WHERE dead IS NULL GROUP BY path),
    origins AS (
        SELECT p.path, p.open, max(k) AS k
        FROM (SELECT path, open, unnest(range(len(path) + 1)) AS k FROM places) p
        JOIN live s ON s.path = p.path[1:k] AND s.kind <> 'append' GROUP BY p.path, p.open),
    nodes AS (
        SELECT o.path, o.open, CASE WHEN k = len(o.path) THEN s.value ELSE json_extract(s.value, array_to_string(
            ['/' || replace(replace(key, '~', '~0'), '/', '~1') FOR key IN o.path[k + 1:]], '')) END AS value
        FROM origins o JOIN live s ON s.path = o.path[1:k] AND s.kind = 'set'),
    grown AS (
        SELECT path, string_agg(CASE WHEN text[1] = '[' THEN ',' ELSE '' END || text[2:-2], '' ORDER BY n) AS more
        FROM (SELECT n, path, CAST(value AS VARCHAR) AS text FROM live WHERE kind = 'append')
        WHERE text <> '[]' GROUP BY path),
    kept AS (
        SELECT list_append(path, key) AS path, item FROM (
            SELECT path, unnest(json_keys(value)) AS key, unnest(json_extract(value, '$.*')) AS item
            FROM nodes WHERE open)),
    members AS (
        SELECT path, open, CASE WHEN open THEN '{' WHEN more IS NULL THEN text
            WHEN text = '[]' THEN '[' || more[2:] || ']' ELSE text[:-2] || more || text[-1] END AS text
        FROM (SELECT path, open, CAST(value AS VARCHAR) AS text FROM nodes) LEFT JOIN grown USING (path)
        UNION ALL SELECT path, false, CAST(item AS VARCHAR) FROM kept LEFT JOIN places USING (path) WHERE open IS NULL),
    pieces AS (
        SELECT ['1' || key FOR key IN path] AS place, CASE WHEN len(path) = 0 THEN text ELSE
            CASE WHEN row_number() OVER (PARTITION BY len(path), path[:-2] ORDER BY path) > 1 THEN ',' ELSE '' END
            || CAST(to_json(path[-1]) AS VARCHAR) || ':' || text END AS text
        FROM members
        UNION ALL SELECT list_append(['1' || key FOR key IN path], '2'), '}' FROM members WHERE open)
    SELECT CAST(string_agg(text, '' ORDER BY place) AS JSON) FROM pieces)"""
_MACROS = {
    "data_at": _FOLD.replace("{changes}", "SELECT * FROM every"),
    "context_at": _FOLD.replace(
        "{changes}",
        """SELECT n, kind, path[2:] AS path, CASE WHEN len(path) = 0 THEN value->'context' ELSE value END AS value
        FROM every WHERE path[1] = 'context' OR (len(path) = 0 AND kind = 'set')""",
    ),
}
# DuckDB looks for a macro's tables in the caller's database, but for a view's in its own. So under an alias, with
# no USE, this view is the way to the macros.
_VIEWS["contents"] = """
    SELECT thread, branch, id AS entry_id, seq, context_at(r.id) AS context, data_at(r.id) AS data
    FROM {db}procnb_rows r"""


def definitions(home: str, db: str) -> list[str]:
    """Statements that put the macros and views in `home`, over the tables in `db`: names with their dot, or empty."""
    macros = [f"CREATE OR REPLACE MACRO {home}{name}(entry_id) AS {sql}" for name, sql in _MACROS.items()]
    views = [f"CREATE OR REPLACE VIEW {home}{name} AS {sql}" for name, sql in _VIEWS.items()]
    return [statement.replace("{db}", db) for statement in macros + views]
