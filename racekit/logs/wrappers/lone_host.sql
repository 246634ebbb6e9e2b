-- The recorder numbers its lines, and names its own host.
UPDATE events SET host = NULL WHERE seq IS NULL AND host IN (FROM wrapper_hosts);
