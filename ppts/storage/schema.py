"""The tables of a study, in SQL that SQLite and PostgreSQL share. docs/storage.md explains them."""

FORMAT = 2

TABLES = (
    """CREATE TABLE study (
        columns TEXT NOT NULL, revision BIGINT NOT NULL, places BIGINT NOT NULL,
        clock BIGINT NOT NULL, next_id BIGINT NOT NULL, streams BIGINT NOT NULL)""",
    """CREATE TABLE decisions (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, action TEXT NOT NULL,
        action_index INTEGER, context TEXT NOT NULL, propensity DOUBLE PRECISION,
        asked_at DOUBLE PRECISION NOT NULL, request_key TEXT,
        state TEXT NOT NULL DEFAULT 'open', place INTEGER, assumed TEXT)""",
    """CREATE TABLE history (
        place INTEGER PRIMARY KEY, revision BIGINT NOT NULL, told_at DOUBLE PRECISION NOT NULL,
        cells TEXT, decision INTEGER, imported_id TEXT, propensity DOUBLE PRECISION)""",
    """CREATE TABLE revisions (
        place INTEGER NOT NULL, revision BIGINT NOT NULL, revised_at DOUBLE PRECISION NOT NULL,
        cells TEXT NOT NULL, PRIMARY KEY (place, revision))""",
    "CREATE INDEX still_open ON decisions (number) WHERE state = 'open'",
    "CREATE INDEX by_key ON decisions (request_key) WHERE request_key IS NOT NULL",
    "CREATE INDEX by_revision ON history (revision)",
    "CREATE UNIQUE INDEX by_imported_id ON history (imported_id) WHERE imported_id IS NOT NULL",
)

# Format 1 was only ever SQLite. These run in one transaction, and leave the cells as they are.
FROM_FORMAT_1 = (
    "ALTER TABLE history RENAME TO old_history",
    "ALTER TABLE decisions RENAME TO old_decisions",
    "DROP INDEX revisions",
    *TABLES,
    """INSERT INTO decisions
        SELECT id, id, action, position, context, old_decisions.propensity, asked_at, NULL,
            CASE WHEN open THEN 'open' ELSE 'told' END, row, NULL
        FROM old_decisions LEFT JOIN old_history ON decision = id""",
    # Format 1 gave decisions the ids of imported rows, and an id must name one row.
    """INSERT INTO history
        SELECT row, revision, told_at, cells, decision,
            log_id || CASE WHEN log_id IN (SELECT id FROM decisions) THEN ' (imported)' ELSE '' END,
            propensity
        FROM old_history""",
    """INSERT INTO study SELECT
        (SELECT value FROM settings WHERE name = 'columns'),
        (SELECT coalesce(max(revision), 0) FROM history),
        (SELECT count(*) FROM history),
        (SELECT coalesce(max(number) + 1, 0) FROM decisions),
        max((SELECT coalesce(max(number) + 1, 0) FROM decisions),
            (SELECT coalesce(max(imported_id + 1), 0) FROM history
             WHERE imported_id NOT GLOB '*[^0-9]*' AND length(imported_id) <= 15)),
        (SELECT value FROM settings WHERE name = 'streams')""",
    "DROP TABLE old_history",
    "DROP TABLE old_decisions",
    "DROP TABLE settings",
)
