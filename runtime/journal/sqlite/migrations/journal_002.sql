ALTER TABLE runs ADD COLUMN served INTEGER NOT NULL DEFAULT 0;

CREATE INDEX served_unfinished ON runs (number)
WHERE served AND status IN ('planning', 'running', 'waiting', 'paused');
