"""The tables of `runs.sqlite`."""

FORMAT_VERSION = 3

CHUNK_INDEX_BITS = 24
"""A chunk's id is its state's id, shifted by this, plus its index. A state's chunks are then one range of rows."""

MIN_DURATION_DIGITS, MAX_DURATION_DIGITS = 4, 11
DURATION_DIGITS = f"min(max(length(end_us - start_us), {MIN_DURATION_DIGITS}), {MAX_DURATION_DIGITS})"
HOST_INDEX_STATEMENT = f"""CREATE INDEX IF NOT EXISTS hosts_by_duration
    ON intervals (trace_id, rule, {DURATION_DIGITS}, end_us) WHERE is_host = 1"""

HELD_SPAN_STATEMENTS = (
    """CREATE TABLE held_spans (
        id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, resource_id INTEGER NOT NULL, scope_id INTEGER NOT NULL,
        span BLOB NOT NULL)""",
    "CREATE TABLE envelope_parts (id INTEGER PRIMARY KEY, content BLOB NOT NULL)",
)

# `deadline` is null once a state is closed. `header` is null once it is evicted: the row then only says that facts were
# lost, and `eviction` is 1 plus `is_provisional`. Only the states of partitioned traces have links and intervals.
STATEMENTS = (
    """CREATE TABLE states (
        id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, role INTEGER NOT NULL, deadline REAL,
        last_arrival REAL NOT NULL, held_count INTEGER NOT NULL, is_provisional INTEGER NOT NULL,
        eviction INTEGER NOT NULL, header BLOB)""",
    "CREATE UNIQUE INDEX states_by_trace ON states (trace_id) WHERE role < 2",
    "CREATE INDEX open_states ON states (deadline) WHERE deadline IS NOT NULL",
    "CREATE INDEX closed_states ON states (eviction, last_arrival) WHERE deadline IS NULL",
    "CREATE TABLE chunks (id INTEGER PRIMARY KEY, facts BLOB NOT NULL)",
    *HELD_SPAN_STATEMENTS,
    "CREATE TABLE links (key INTEGER NOT NULL, state_id INTEGER NOT NULL, PRIMARY KEY (key, state_id)) WITHOUT ROWID",
    "CREATE INDEX links_by_state ON links (state_id)",
    """CREATE TABLE intervals (
        trace_id BLOB NOT NULL, rule INTEGER NOT NULL, is_host INTEGER NOT NULL, start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL, tree_key BLOB NOT NULL, state_id INTEGER NOT NULL)""",
    "CREATE INDEX intervals_by_end ON intervals (trace_id, rule, is_host, end_us)",
    "CREATE INDEX intervals_by_state ON intervals (state_id)",
    HOST_INDEX_STATEMENT,
    """CREATE TABLE checkpoint (
        position INTEGER NOT NULL, time REAL NOT NULL, last_state_id INTEGER NOT NULL, last_payload_id INTEGER NOT NULL,
        late_services BLOB, forgotten_time INTEGER NOT NULL)""",
    "INSERT INTO checkpoint VALUES (0, 0, 0, 0, NULL, 0)",
)
