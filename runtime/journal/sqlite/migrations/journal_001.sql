CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    objective TEXT,
    submission TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    status TEXT NOT NULL,
    in_doubt INTEGER NOT NULL DEFAULT 0,
    events INTEGER NOT NULL DEFAULT 0,
    owner TEXT,
    epoch INTEGER NOT NULL DEFAULT 0
) STRICT;

-- One row for each run in each commit. AUTOINCREMENT keeps a reader's position valid after a prune.
CREATE TABLE batches (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL,
    first INTEGER NOT NULL,
    count INTEGER NOT NULL,
    events BLOB NOT NULL,
    UNIQUE (run, first)
) STRICT;

-- Inserting here checks the fence, stores the events and moves the run's status, so a commit is one statement.
CREATE VIEW appends (run, epoch, first, count, events, status, in_doubt, at) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;

CREATE TRIGGER append INSTEAD OF INSERT ON appends
BEGIN
    SELECT RAISE(ABORT, 'fenced')
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = NEW.run AND epoch = NEW.epoch AND events = NEW.first);

    INSERT INTO batches (run, first, count, events)
    SELECT NEW.run, NEW.first, NEW.count, NEW.events WHERE NEW.count > 0;

    UPDATE runs SET events = events + NEW.count, status = NEW.status, in_doubt = NEW.in_doubt, updated = NEW.at
    WHERE id = NEW.run;
END;

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

CREATE TABLE links (
    run TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (run, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL,
    decision BLOB NOT NULL,
    answered INTEGER NOT NULL DEFAULT 0,
    failure BLOB
) STRICT;

CREATE INDEX unanswered ON inbox (id) WHERE NOT answered;
