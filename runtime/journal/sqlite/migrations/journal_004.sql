-- Rows from before this format have no checksum, and are read unchecked.
ALTER TABLE batches ADD COLUMN checksum INTEGER;
ALTER TABLE inbox ADD COLUMN checksum INTEGER;

-- With the events, it tells a commit that is sent again from one by a stale owner.
ALTER TABLE batches ADD COLUMN epoch INTEGER;

-- Why the run may not be taken up until someone resumes it.
ALTER TABLE runs ADD COLUMN quarantine TEXT;

-- One row, which is written to find out whether the journal can be.
CREATE TABLE probe (count INTEGER NOT NULL) STRICT;
INSERT INTO probe VALUES (0);

DROP VIEW appends;

CREATE VIEW appends (run, epoch, first, count, events, checksum, status, in_doubt, at) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;

CREATE TRIGGER append INSTEAD OF INSERT ON appends
BEGIN
    SELECT RAISE(ABORT, 'fenced')
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = NEW.run AND epoch = NEW.epoch AND events = NEW.first);

    INSERT INTO batches (run, first, count, events, checksum, epoch, writer)
    SELECT NEW.run, NEW.first, NEW.count, NEW.events, NEW.checksum, epoch, owner
    FROM runs WHERE id = NEW.run AND NEW.count > 0;

    UPDATE runs SET events = events + NEW.count, status = NEW.status, in_doubt = NEW.in_doubt, updated = NEW.at
    WHERE id = NEW.run;
END;

CREATE TABLE cache (
    key TEXT PRIMARY KEY, run TEXT NOT NULL, expires REAL NOT NULL, checksum INTEGER NOT NULL, result BLOB NOT NULL
) STRICT;
CREATE INDEX cache_by_expiry ON cache (expires);
