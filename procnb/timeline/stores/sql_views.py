"""The documented SQL views, in DuckDB's dialect. Their names and columns are public: add, never change."""

from __future__ import annotations

_ACTS = """(SELECT thread, branch, seq, id, unnest(json_extract(record, '$.activations[*]')) AS a
    FROM {db}procnb_rows WHERE record IS NOT NULL)"""


def _time(seconds: str) -> str:
    """The fraction is rounded by itself, as Python's datetime does it."""
    at = f"CAST({seconds} AS DOUBLE)"
    return f"make_timestamp(CAST(floor({at}) AS BIGINT) * 1000000 + CAST({at} % 1 * 1000000 AS BIGINT))"


def _names(key: str) -> str:
    return f"coalesce(CAST(a->'{key}' AS VARCHAR[]), [])"


def _whole(json: str, thread: str = "r.thread") -> str:
    """A JSON value with the large values that it refers to put back."""
    return f"procnb_whole({thread}, {json})"


# Each round splits the texts at their references, and fetches what those stand for. `place` keeps the pieces in order.
# Plain pieces join an empty row, since DuckDB 1.5 has no outer join in such a subquery.
_REFERENCE = r"""'\{"\$":"[@*][0-9a-f]{20}"\}|"[0-9a-f]{20}":\{"\$":"\+"\}'"""
_WHOLE = f"""CAST(coalesce((
    WITH RECURSIVE procnb_pieces(place, piece, open) AS (
        SELECT []::BIGINT[], CAST(procnb_json AS VARCHAR), true
        WHERE regexp_matches(CAST(procnb_json AS VARCHAR), {_REFERENCE})
        UNION ALL
        SELECT place, CASE WHEN ref IS NULL THEN plain WHEN contains(ref, '@') THEN body ELSE body[2:-2] END,
            ref IS NOT NULL AND body[1] <> '"' AND regexp_matches(body, {_REFERENCE})
        FROM (
            SELECT list_append(place, unnest(range(len(cuts)))) AS place, unnest(cuts, recursive := true)
            FROM (
                SELECT place, flatten(list_transform(
                    list_zip(regexp_split_to_array(piece, {_REFERENCE}), regexp_extract_all(piece, {_REFERENCE})),
                    lambda cut: [{{'plain': cut[1], 'ref': NULL}}, {{'plain': '', 'ref': cut[2]}}])) AS cuts
                FROM procnb_pieces WHERE open))
        JOIN (SELECT thread || hash AS procnb_key, body FROM {{db}}procnb_texts UNION ALL SELECT '', NULL)
            ON procnb_key = coalesce(procnb_in || regexp_extract(ref, '[0-9a-f]{{20}}'), ''))
    SELECT string_agg(piece, '' ORDER BY place) FROM procnb_pieces WHERE NOT open
), CAST(procnb_json AS VARCHAR)) AS JSON)"""

# Each call, with the entry that records its step's attempt, if there is one.
_CALLS = f"""(
    SELECT k.thread, coalesce(e.branch, k.record->>'branch') AS branch, e.id AS entry_id, e.seq, k.record AS c
    FROM {{calls}} k LEFT JOIN (
        SELECT thread, branch, seq, id, unnest(CAST(a->'calls' AS VARCHAR[])) AS call FROM {_ACTS}
    ) e ON e.thread = k.thread AND e.call = k.id)"""
_NO_CALLS = "(SELECT '' AS thread, 0 AS seq, '' AS id, '' AS key, '{}' AS record WHERE false)"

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
            {_whole("a->'inputs'")} AS inputs, {_whole("a->'result'")} AS result, {_whole("a->'answer'")} AS answer,
            a->'error' AS error, a->>'output' AS output, a->>'stream' AS stream,
            coalesce((a->>'partial') = 'true', false) AS partial, t.body AS source,
            {_names("took")} AS took, {_names("reads")} AS reads, {_names("writes")} AS writes
        FROM {_ACTS} r LEFT JOIN {{db}}procnb_texts t ON t.thread = r.thread AND t.hash = (a->>'source')""",
    "events": f"""
        SELECT thread, branch, id AS entry_id, seq, {_time("created_at")} AS created_at,
            e->>'name' AS name, e->>'source' AS source, e->>'type' AS type, {_whole("e->'data'")} AS data,
            e->>'id' AS event_id
        FROM (SELECT thread, branch, id, seq, created_at, unnest(json_extract(record, '$.events[*]')) AS e
            FROM {{db}}procnb_rows WHERE record IS NOT NULL) r""",
    "tool_calls": f"""
        SELECT thread, branch, entry_id, seq, activation_id, step,
            c->>'tool' AS tool, c->>'status' AS status, {_time("c->>'started_at'")} AS started_at,
            CAST(c->>'duration_ms' AS DOUBLE) AS duration_ms, {_whole("c->'arguments'")} AS arguments,
            {_whole("c->'result'")} AS result, c->>'error' AS error, coalesce((c->>'reused') = 'true', false) AS reused
        FROM (
            SELECT thread, branch, id AS entry_id, seq, a->>'id' AS activation_id, a->>'step' AS step,
                unnest(json_extract(a, '$.tools[*]')) AS c FROM {_ACTS}
            UNION ALL
            SELECT thread, branch, entry_id, seq, c->>'activation_id', c->>'step', CAST(c AS JSON) FROM {_CALLS}
            WHERE (c->>'kind') = 'tool') r""",
    "model_calls": f"""
        SELECT thread, branch, entry_id, c->>'activation_id' AS activation_id, c->>'step' AS step,
            c->>'provider' AS provider, c->>'model' AS model, c->>'status' AS status,
            coalesce((c->>'reused') = 'true', false) AS reused, {_time("c->>'started_at'")} AS started_at,
            CAST(c->>'duration_ms' AS DOUBLE) AS duration_ms, CAST(c->>'input_tokens' AS BIGINT) AS input_tokens,
            CAST(c->>'output_tokens' AS BIGINT) AS output_tokens, CAST(c->>'cost' AS DOUBLE) AS cost,
            {_whole("c->'request'")} AS request, {_whole("c->'response'")} AS response
        FROM {_CALLS} r WHERE (c->>'kind') = 'model'""",
    "scores": """
        WITH newest AS (
            SELECT thread, CAST(record AS JSON) AS c FROM {calls} WHERE thread LIKE '%/experiment'
            QUALIFY row_number() OVER (PARTITION BY thread, key ORDER BY seq DESC) = 1),
        manifests AS (SELECT thread, c FROM newest WHERE (c->>'kind') = 'experiment'),
        cases AS (
            SELECT thread, unnest(CAST(c->'cases' AS VARCHAR[])) AS id,
                unnest(CAST(c->'case_keys' AS VARCHAR[])) AS key,
                unnest(range(CAST(json_array_length(c->'cases') AS BIGINT))) AS position FROM manifests),
        variants AS (
            SELECT thread, c->>'name' AS experiment, CAST(c->>'repeats' AS BIGINT) AS repeats,
                unnest(json_keys(c->'variants')) AS name, unnest(c->>'$.variants.*') AS version FROM manifests),
        scorers AS (
            SELECT thread, unnest(json_keys(c->'scorers')) AS name, unnest(c->>'$.scorers.*') AS version
            FROM manifests),
        unchecked AS (SELECT unnest(CAST(c->'unchecked' AS VARCHAR[])) AS id FROM newest WHERE (c->>'kind') = 'round'),
        marks AS (
            SELECT thread, c, unnest(CASE WHEN json_array_length(c->'marks') > 0
                THEN CAST(c->'marks' AS JSON[]) ELSE [c] END) AS m FROM newest WHERE (c->>'kind') = 'score')
        SELECT v.experiment, k.position AS "case", v.name AS variant, CAST(r.c->>'repeat' AS BIGINT) AS repeat,
            r.c->>'status' AS status, coalesce(s.m->>'name', j.name) AS scorer, CAST(s.m->>'value' AS DOUBLE) AS score,
            coalesce(r.c->>'error', s.c->>'error') AS error, CAST(r.c->>'seconds' AS DOUBLE) AS seconds,
            CAST(r.c->>'cost' AS DOUBLE) AS cost,
            CAST(s.c->>'cost' AS DOUBLE) / greatest(json_array_length(s.c->'marks'), 1) AS judge_cost,
            r.c->>'thread' AS thread, r.c->>'branch' AS branch, s.m->>'reason' AS reason
        FROM newest r JOIN cases k ON k.thread = r.thread AND k.id = (r.c->>'case')
        JOIN variants v ON v.thread = r.thread AND v.name = (r.c->>'variant') AND v.version = (r.c->>'version')
            AND CAST(r.c->>'repeat' AS BIGINT) < v.repeats
        LEFT JOIN scorers j ON j.thread = r.thread
        LEFT JOIN marks s ON s.thread = r.thread AND (s.c->>'of') = (r.c->>'id') AND (s.c->>'case_key') = k.key
            AND (s.c->>'scorer') = j.name AND (s.c->>'version') = j.version
        WHERE (r.c->>'id') NOT IN (SELECT id FROM unchecked)""",
}

# An entry's tree, rebuilt without replaying its changes one by one: drop those that a later one overrides, open
# only the objects above the rest, and join the pieces as text. The odd names in `target` keep a column that the
# caller passes as `entry_id` from being captured. Without `concat`, DuckDB 2.0 rebuilds every entry and then picks
# the ones asked for. DuckDB 1.5 cannot run an ANTI JOIN here.
_FOLD = """(
    WITH target AS (
        SELECT * FROM (
            SELECT thread AS procnb_thread, id AS procnb_id, branch AS procnb_branch, base AS procnb_base,
                seq AS procnb_seq
            FROM {db}procnb_rows)
        WHERE procnb_id = concat(entry_id) ORDER BY procnb_thread LIMIT 1),
    lists AS (
        SELECT seq, procnb_thread,
            json_extract(CASE WHEN base = seq THEN '[["set",[],' || data || ']]' ELSE data END, '$[*]') AS l
        FROM {db}procnb_rows JOIN target
            ON thread = procnb_thread AND branch = procnb_branch AND seq BETWEEN procnb_base AND procnb_seq),
    every AS (
        SELECT seq * 16777216 + i AS n, c->>0 AS kind, CAST(c->1 AS VARCHAR[]) AS path, procnb_thread,
            c->2 AS value, CAST(c->>3 AS BIGINT) AS start, CAST(c->>4 AS BIGINT) AS removed
        FROM (SELECT seq, procnb_thread, unnest(l) AS c, unnest(range(len(l))) AS i FROM lists)),
    changes AS ({changes}),
    resets AS (SELECT path, max(n) AS n FROM changes WHERE kind IN ('set', 'del') GROUP BY path),
    above AS (
        SELECT n, path[1:k] AS path, k < len(path) AS open
        FROM (SELECT n, path, unnest(range(len(path) + 1)) AS k FROM changes)),
    overridden AS (SELECT DISTINCT a.n AS dead FROM above a JOIN resets r ON a.path = r.path WHERE r.n > a.n),
    unpacked AS (
        SELECT n, kind, path, start, removed, root, procnb_whole(procnb_thread, value) AS value
        FROM (SELECT * FROM changes LEFT JOIN overridden ON n = dead WHERE dead IS NULL)),
    live AS (SELECT * REPLACE (CASE WHEN root THEN value->'context' ELSE value END AS value) FROM unpacked),
    places AS (
        SELECT path, bool_or(open) AS open FROM above LEFT JOIN overridden ON n = dead
        WHERE dead IS NULL GROUP BY path),
    origins AS (
        SELECT p.path, p.open, max(k) AS k
        FROM (SELECT path, open, unnest(range(len(path) + 1)) AS k FROM places) p
        JOIN live s ON s.path = p.path[1:k] AND s.kind IN ('set', 'del') GROUP BY p.path, p.open),
    nodes AS (
        SELECT o.path, o.open, CASE WHEN k = len(o.path) THEN s.value ELSE json_extract(s.value, array_to_string(
            ['/' || replace(replace(key, '~', '~0'), '/', '~1') FOR key IN o.path[k + 1:]], '')) END AS value
        FROM origins o JOIN live s ON s.path = o.path[1:k] AND s.kind = 'set'),
    grown AS (
        SELECT path, string_agg(CASE WHEN text[1] = '[' THEN ',' ELSE '' END || text[2:-2], '' ORDER BY n) AS more
        FROM (SELECT n, path, CAST(value AS VARCHAR) AS text FROM live WHERE kind = 'append')
        WHERE text <> '[]' GROUP BY path),
    spliced AS (
        SELECT path, list({'at': coalesce(start, 1 << 30), 'cut': coalesce(removed, 0),
            'items': json_extract(value, '$[*]')} ORDER BY n) AS edits
        FROM live WHERE kind IN ('append', 'splice') GROUP BY path HAVING bool_or(kind = 'splice')),
    kept AS (
        SELECT list_append(path, key) AS path, item FROM (
            SELECT path, unnest(json_keys(value)) AS key, unnest(json_extract(value, '$.*')) AS item
            FROM nodes WHERE open)),
    members AS (
        SELECT path, open, CASE WHEN open THEN '{'
            WHEN edits IS NOT NULL THEN CAST(to_json(list_reduce(
                list_prepend({'at': 0, 'cut': 0, 'items': json_extract(text, '$[*]')}, edits),
                lambda so_far, edit: {'at': 0::BIGINT, 'cut': 0::BIGINT,
                    'items': so_far.items[:edit.at] || edit.items || so_far.items[edit.at + edit.cut + 1:]}
            ).items) AS VARCHAR)
            WHEN more IS NULL THEN text
            WHEN text = '[]' THEN '[' || more[2:] || ']' ELSE text[:-2] || more || text[-1] END AS text
        FROM (SELECT path, open, CAST(value AS VARCHAR) AS text FROM nodes)
            LEFT JOIN grown USING (path) LEFT JOIN spliced USING (path)
        UNION ALL SELECT path, false, CAST(item AS VARCHAR) FROM kept LEFT JOIN places USING (path) WHERE open IS NULL),
    pieces AS (
        SELECT ['1' || key FOR key IN path] AS place, CASE WHEN len(path) = 0 THEN text ELSE
            CASE WHEN row_number() OVER (PARTITION BY len(path), path[:-2] ORDER BY path) > 1 THEN ',' ELSE '' END
            || CAST(to_json(path[-1]) AS VARCHAR) || ':' || text END AS text
        FROM members
        UNION ALL SELECT list_append(['1' || key FOR key IN path], '2'), '}' FROM members WHERE open)
    SELECT CAST(string_agg(text, '' ORDER BY place) AS JSON) FROM pieces)"""
_MACROS = {
    "data_at": _FOLD.replace("{changes}", "SELECT *, false AS root FROM every"),
    "context_at": _FOLD.replace(
        "{changes}",
        """SELECT * REPLACE (path[2:] AS path), len(path) = 0 AS root
        FROM every WHERE path[1] = 'context' OR (len(path) = 0 AND kind = 'set')""",
    ),
}
# DuckDB looks for a macro's tables in the caller's database, but for a view's in its own. So under an alias, with
# no USE, this view is the way to the macros.
_VIEWS["contents"] = """
    SELECT thread, branch, id AS entry_id, seq, context_at(r.id) AS context, data_at(r.id) AS data
    FROM {db}procnb_rows r"""


def definitions(home: str, db: str, format: int) -> list[str]:
    """Statements that put the macros and views in `home`, over the tables in `db`: names with their dot, or empty."""
    macros = [f"CREATE OR REPLACE MACRO {home}{name}(entry_id) AS {sql}" for name, sql in _MACROS.items()]
    views = [f"CREATE OR REPLACE VIEW {home}{name} AS {sql}" for name, sql in _VIEWS.items()]
    helper = f"CREATE OR REPLACE MACRO {home}procnb_whole(procnb_in, procnb_json) AS {_WHOLE}"
    calls = "{db}procnb_calls" if format > 1 else _NO_CALLS
    return [statement.replace("{calls}", calls).replace("{db}", db) for statement in (helper, *macros, *views)]
