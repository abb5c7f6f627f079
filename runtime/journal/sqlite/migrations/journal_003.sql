-- The owner that committed a batch, so that each is counted by one runtime. A fork's copy of its parent has none.
ALTER TABLE batches ADD COLUMN writer TEXT;

-- How many of the run's events have been exported as spans.
ALTER TABLE runs ADD COLUMN traced INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER append;

CREATE TRIGGER append INSTEAD OF INSERT ON appends
BEGIN
    SELECT RAISE(ABORT, 'fenced')
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = NEW.run AND epoch = NEW.epoch AND events = NEW.first);

    INSERT INTO batches (run, first, count, events, writer)
    SELECT NEW.run, NEW.first, NEW.count, NEW.events, owner FROM runs WHERE id = NEW.run AND NEW.count > 0;

    UPDATE runs SET events = events + NEW.count, status = NEW.status, in_doubt = NEW.in_doubt, updated = NEW.at
    WHERE id = NEW.run;
END;
