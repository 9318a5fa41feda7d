-- Turns the tables of format 2 into those of format 3. No entry, log or item is rewritten.
--
-- The columns get new names, as some functions and views do, so every call of a worker that is still running fails.

ALTER TABLE @.entries RENAME tags TO notes;
ALTER TABLE @.writers RENAME number TO applied;
ALTER TABLE @.usage ADD evictable bigint NOT NULL DEFAULT 0;
INSERT INTO @.usage SELECT 0, 0, coalesce(sum(length(value) + 150), 0) FROM @.entries WHERE rank IS NOT NULL
    ON CONFLICT (process) DO UPDATE SET evictable = excluded.evictable;
CREATE TABLE @.erasures (at bigint, digest bytea, writer bigint NOT NULL, PRIMARY KEY (at, digest));
UPDATE @.meta SET format = 3;
