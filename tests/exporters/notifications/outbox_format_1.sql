BEGIN TRANSACTION;
CREATE TABLE groupings (name TEXT PRIMARY KEY, due REAL, quiet_until REAL NOT NULL DEFAULT 0) WITHOUT ROWID;
INSERT INTO "groupings" VALUES('12c2f26157082d51dca7a0ddf9f7db1e',11.0,0.0);
CREATE TABLE sealed (message BLOB NOT NULL);
INSERT INTO "sealed" VALUES(CAST('{"id":"msg_4ec4e8c19ebac79c523d47085232ae58","grouping":"12c2f26157082d51dca7a0ddf9f7db1e","time":5,"count":1,"notices":[{"kind":"findings","subject":"sealed","level":2,"role":"news","alert_key":"12c2f26157082d51dca7a0ddf9f7db1e","title":"search_orders called 6 times","severity":"high","agent":"support","topic":"stuck_loop","service":"shop","environment":"prod","trace_id":"4bf92f3577b34da6a3ce929d0e0e4736","link":null,"time":"2027-01-04T10:00:00.120Z","entry":{}}]}' AS BLOB));
CREATE TABLE shape (grouped INTEGER NOT NULL);
INSERT INTO "shape" VALUES(1);
CREATE TABLE told (position INTEGER PRIMARY KEY, subject INTEGER NOT NULL UNIQUE, level INTEGER NOT NULL);
INSERT INTO "told" VALUES(1,155974251485429266,2);
INSERT INTO "told" VALUES(2,179956579357225108,2);
INSERT INTO "told" VALUES(3,597157542869010520,2);
CREATE TABLE waiting (
    position INTEGER PRIMARY KEY, grouping TEXT NOT NULL, slot TEXT NOT NULL, rank INTEGER NOT NULL,
    notice BLOB NOT NULL, UNIQUE (grouping, slot)
);
INSERT INTO "waiting" VALUES(1,'12c2f26157082d51dca7a0ddf9f7db1e','kept',2,CAST('{"kind":"findings","subject":"kept","level":2,"role":"news","alert_key":"12c2f26157082d51dca7a0ddf9f7db1e","title":"search_orders called 6 times","severity":"high","agent":"support","topic":"stuck_loop","service":"shop","environment":"prod","trace_id":"4bf92f3577b34da6a3ce929d0e0e4736","link":null,"time":"2027-01-04T10:00:00.120Z","entry":{}}' AS BLOB));
INSERT INTO "waiting" VALUES(2,'12c2f26157082d51dca7a0ddf9f7db1e','retracted',2,CAST('{"kind":"findings","subject":"retracted","level":2,"role":"news","alert_key":"12c2f26157082d51dca7a0ddf9f7db1e","title":"search_orders called 6 times","severity":"high","agent":"support","topic":"stuck_loop","service":"shop","environment":"prod","trace_id":"4bf92f3577b34da6a3ce929d0e0e4736","link":null,"time":"2027-01-04T10:00:00.120Z","entry":{}}' AS BLOB));
CREATE INDEX waiting_in_order ON waiting (grouping, position);
CREATE INDEX groupings_by_due ON groupings (due, quiet_until);
COMMIT;
PRAGMA user_version = 1;
