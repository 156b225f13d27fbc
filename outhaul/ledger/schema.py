"""The ledger's tables, as the list of migrations that makes them.

To change a table, add a migration to the end of `MIGRATIONS`, and never edit an earlier one. Its statements
end with a semicolon and a line break. A controller of an earlier version may be writing to the ledger at
that moment, and it writes rows by position: add a table rather than a column to one that it knows.
"""

_FIRST_TABLES = """
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,            -- 'preparing' until all of its jobs are written
    created REAL NOT NULL,
    ended REAL,
    frozen TEXT NOT NULL DEFAULT '{}',
    record TEXT NOT NULL DEFAULT '{}',
    counts TEXT NOT NULL DEFAULT '{}',
    epoch INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE definitions (
    run INTEGER, job INTEGER, id TEXT NOT NULL, step INTEGER NOT NULL,
    needs INTEGER NOT NULL, groups TEXT NOT NULL, parameters TEXT NOT NULL, recipe TEXT NOT NULL,
    PRIMARY KEY (run, job)
) WITHOUT ROWID;
CREATE TABLE parts (                -- needs, groups and inputs that jobs share, and attempts' upstream
    run INTEGER, kind TEXT, number INTEGER, value TEXT NOT NULL,
    PRIMARY KEY (run, kind, number)
);
CREATE TABLE jobs (
    run INTEGER, job INTEGER,
    state TEXT NOT NULL DEFAULT 'waiting', reason TEXT, exit_code INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0, memory_rung INTEGER NOT NULL DEFAULT 0,
    time_rung INTEGER NOT NULL DEFAULT 0, wish TEXT, reused INTEGER NOT NULL DEFAULT 0,
    current INTEGER, last INTEGER, checkpoint TEXT, spent REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (run, job)
) WITHOUT ROWID;
CREATE TABLE attempts (
    run INTEGER, id INTEGER, job INTEGER NOT NULL, machine TEXT NOT NULL, number INTEGER NOT NULL,
    cores INTEGER NOT NULL, memory INTEGER NOT NULL, gpus INTEGER NOT NULL,
    state TEXT NOT NULL, outcome TEXT, reason TEXT, exit_code INTEGER, started REAL, ended REAL,
    seconds REAL NOT NULL, peak_memory INTEGER NOT NULL, node TEXT NOT NULL, stderr_tail TEXT NOT NULL,
    spent REAL NOT NULL, folder TEXT, evicted INTEGER NOT NULL,
    PRIMARY KEY (run, id)
) WITHOUT ROWID;
CREATE INDEX unsettled ON attempts (machine)
    WHERE state != 'collected' AND state != 'withdrawn';
CREATE TABLE machines (
    id TEXT PRIMARY KEY, run INTEGER NOT NULL, offer TEXT NOT NULL, price REAL NOT NULL,
    created REAL NOT NULL, state TEXT NOT NULL, note TEXT, closed REAL, cost REAL NOT NULL,
    billed_at REAL NOT NULL, nodes INTEGER NOT NULL, leaving INTEGER NOT NULL,
    address TEXT NOT NULL DEFAULT '',
    record TEXT                     -- the back end's own, emptied once the machine is destroyed
);
CREATE TABLE requests (             -- from commands to the controller, which deletes them once applied
    id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, action TEXT NOT NULL, value TEXT NOT NULL
);
CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, at REAL NOT NULL, text TEXT NOT NULL
);
CREATE TABLE flow_runs (
    id TEXT NOT NULL, run INTEGER NOT NULL, api TEXT NOT NULL, url TEXT NOT NULL, open INTEGER NOT NULL,
    UNIQUE (id, run)
);
"""

MIGRATIONS = [_FIRST_TABLES]
"""A ledger's format, in `PRAGMA user_version`, is the number of these that it has had."""
