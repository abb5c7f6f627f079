-- Runs of a goal that had not ended when memory last looked.
CREATE TABLE expected (
    run TEXT PRIMARY KEY,
    untrusted_tools TEXT NOT NULL
) STRICT;

CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    goal TEXT,
    text TEXT,
    plan BLOB,
    run TEXT,
    at REAL NOT NULL,
    UNIQUE (tenant, kind, key)
) STRICT;

-- `words` is the goal as the search reads it.
CREATE VIRTUAL TABLE goals USING fts5 (words, tokenize = 'porter unicode61 remove_diacritics 2');

CREATE TRIGGER forget AFTER DELETE ON memories
BEGIN
    DELETE FROM goals WHERE rowid = OLD.id;
END;
