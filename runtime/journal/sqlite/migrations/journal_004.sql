-- Rows from before this format have no checksum, and are read unchecked.
ALTER TABLE batches ADD COLUMN checksum INTEGER;
ALTER TABLE inbox ADD COLUMN checksum INTEGER;

-- With the events, it tells a commit that is sent again from one by a stale owner.
ALTER TABLE batches ADD COLUMN epoch INTEGER;

-- Why the run may not be taken up until someone resumes it.
ALTER TABLE runs ADD COLUMN quarantine TEXT;

-- When a run that is at rest should next be loaded, and a count of its waits and steps, as JSON. A run that was
-- waiting before this format is loaded once, to work both out.
ALTER TABLE runs ADD COLUMN wake REAL;
ALTER TABLE runs ADD COLUMN summary TEXT;
UPDATE runs SET wake = 0 WHERE status = 'waiting';

-- Whether the owner has handed the run to its Orchestrator, which may then unload and load it by itself.
ALTER TABLE runs ADD COLUMN adopted INTEGER NOT NULL DEFAULT 0;

CREATE INDEX owned ON runs (owner, wake) WHERE owner IS NOT NULL;
CREATE INDEX served_waking ON runs (wake) WHERE served AND wake IS NOT NULL;
DROP INDEX served_unfinished;
CREATE INDEX served_unfinished ON runs (status, tenant)
WHERE served AND status IN ('planning', 'running', 'waiting', 'paused');

-- One row: what signal URLs are signed with. SQLite's random bytes are ChaCha20, seeded by the operating system.
CREATE TABLE signing (key BLOB NOT NULL) STRICT;
INSERT INTO signing VALUES (randomblob(32));

-- One row, which is written to find out whether the journal can be.
CREATE TABLE probe (count INTEGER NOT NULL) STRICT;
INSERT INTO probe VALUES (0);

DROP VIEW appends;

CREATE VIEW appends (run, epoch, first, count, events, checksum, status, in_doubt, wake, summary, at) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;

CREATE TRIGGER append INSTEAD OF INSERT ON appends
BEGIN
    SELECT RAISE(ABORT, 'fenced')
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = NEW.run AND epoch = NEW.epoch AND events = NEW.first);

    INSERT INTO batches (run, first, count, events, checksum, epoch, writer)
    SELECT NEW.run, NEW.first, NEW.count, NEW.events, NEW.checksum, epoch, owner
    FROM runs WHERE id = NEW.run AND NEW.count > 0;

    UPDATE runs SET events = events + NEW.count, status = NEW.status, in_doubt = NEW.in_doubt, summary = NEW.summary,
                    updated = NEW.at
    WHERE id = NEW.run;

    -- Apart, since assigning a column rewrites its indexes even if the value is the same.
    UPDATE runs SET wake = NEW.wake WHERE id = NEW.run AND wake IS NOT NEW.wake;
END;

CREATE TABLE cache (
    key TEXT PRIMARY KEY, run TEXT NOT NULL, expires REAL NOT NULL, checksum INTEGER NOT NULL, result BLOB NOT NULL
) STRICT;
CREATE INDEX cache_by_expiry ON cache (expires);

CREATE TABLE schedules (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Grows with each change, so that of two processes that read a row, only one changes it.
    revision INTEGER NOT NULL,
    -- When it next needs looking at.
    due REAL,
    state BLOB NOT NULL,
    PRIMARY KEY (tenant, name)
) STRICT;

CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;

-- A conversation. `id` is a digest of its tenant, its principal and its name.
CREATE TABLE threads (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    name TEXT NOT NULL,
    -- The run of the last message, and its number. The next is added only if this is still the one that was read.
    latest TEXT NOT NULL,
    length INTEGER NOT NULL,
    -- The number of a message that has been given its past, so that all before it have ended.
    joined INTEGER NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL
) STRICT;

CREATE INDEX threads_of ON threads (tenant, principal, updated);

CREATE TABLE messages (
    thread TEXT NOT NULL,
    number INTEGER NOT NULL,
    run TEXT NOT NULL UNIQUE,
    PRIMARY KEY (thread, number)
) STRICT;

-- `run` needs news of `earlier`: its end, or the outcome of a write. There is news once `earlier` has ended with other
-- than `seen` events.
CREATE TABLE awaited (
    run TEXT NOT NULL,
    earlier TEXT NOT NULL,
    seen INTEGER NOT NULL,
    PRIMARY KEY (run, earlier)
) STRICT;

-- The format of the newest release that has owned the run. An older one, which may still be running, leaves it alone.
ALTER TABLE runs ADD COLUMN format INTEGER NOT NULL DEFAULT 0;

-- Each `planray serve`, by its name as an owner.
CREATE TABLE servers (
    name TEXT PRIMARY KEY, url TEXT NOT NULL, version TEXT NOT NULL, started REAL NOT NULL, stopping INTEGER NOT NULL
) STRICT;

-- The server would not take the run when that had so many events.
CREATE TABLE refusals (
    run TEXT NOT NULL, server TEXT NOT NULL, events INTEGER NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (run, server)
) STRICT;

-- The model calls that began in one day and, if the tenant has a budget, in one period. `since` is the later of those
-- two starts. `reserved` is the part of `cost` that is for calls under way. Only sums over all writers mean anything.
CREATE TABLE spend (
    tenant TEXT NOT NULL,
    since REAL NOT NULL,
    model TEXT NOT NULL,
    writer TEXT NOT NULL,
    calls INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    reserved REAL NOT NULL,
    PRIMARY KEY (tenant, since, model, writer)
) STRICT, WITHOUT ROWID;

-- What a run has drawn from its tenant's budget for the period that began at `since`, and has yet to spend or return.
CREATE TABLE portions (
    run TEXT NOT NULL, epoch INTEGER NOT NULL, tenant TEXT NOT NULL, since REAL NOT NULL, cost REAL NOT NULL,
    PRIMARY KEY (run, epoch)
) STRICT, WITHOUT ROWID;

-- The runs that wait for their tenant's budget, each with the price of its next call.
CREATE TABLE budget_waits (
    run TEXT PRIMARY KEY, tenant TEXT NOT NULL, least_cost REAL NOT NULL, most_cost REAL NOT NULL
) STRICT;

CREATE INDEX budget_waits_of ON budget_waits (tenant, least_cost);

-- A server locks a tenant's row while it counts that tenant's queue.
CREATE TABLE queues (tenant TEXT PRIMARY KEY) STRICT;
